_base_ = "swda-context_faster-rcnn_vgg16_70k_cityscapes-to-foggy.py"

stages = dict(joint=dict(model=dict(context=dict(local=None))))
