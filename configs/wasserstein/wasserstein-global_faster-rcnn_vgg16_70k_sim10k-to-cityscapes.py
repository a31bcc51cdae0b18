_base_ = "wasserstein_faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py"

stages = dict(local_align=None)
