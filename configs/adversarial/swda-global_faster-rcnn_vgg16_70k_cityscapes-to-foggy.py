_base_ = "swda_faster-rcnn_vgg16_70k_cityscapes-to-foggy.py"

stages = dict(joint=dict(adapter=dict(heads=dict(local=None))))
