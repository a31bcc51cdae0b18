_base_ = "../source_only/faster-rcnn_r50_fpn_24k_cityscapes-to-foggy-all.py"

train_dataloader = dict(dataset=dict(fog=[0.005, 0.01, 0.02]))
