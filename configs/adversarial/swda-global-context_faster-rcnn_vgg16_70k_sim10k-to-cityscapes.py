_base_ = "swda-context_faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py"

stages = dict(joint=dict(model=dict(context=dict(local=None))))
