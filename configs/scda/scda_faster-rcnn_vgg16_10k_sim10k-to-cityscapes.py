_base_ = [
    "../source_only/faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py",
    "../_base_/papers/scda.py",
]
