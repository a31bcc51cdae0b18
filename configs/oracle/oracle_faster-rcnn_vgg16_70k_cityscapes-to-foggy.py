_base_ = "../source_only/faster-rcnn_vgg16_70k_cityscapes-to-foggy.py"

train_dataloader = dict(dataset=dict(fog=[0.02]))
