_base_ = "wasserstein_faster-rcnn_vgg16_70k_cityscapes-to-foggy.py"

stages = dict(local_align=None)
