_base_ = [
    "../source_only/faster-rcnn_r50-coco_fpn_24k_cityscapes-to-foggy-all.py",
    "../_base_/papers/dss.py",
]
