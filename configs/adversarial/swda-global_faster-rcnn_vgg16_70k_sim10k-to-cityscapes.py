_base_ = "swda_faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py"

stages = dict(joint=dict(adapter=dict(heads=dict(local=None))))
