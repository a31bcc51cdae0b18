_base_ = [
    "../source_only/faster-rcnn_vgg16_70k_cityscapes-to-foggy.py",
    "../_base_/papers/scda.py",
]
