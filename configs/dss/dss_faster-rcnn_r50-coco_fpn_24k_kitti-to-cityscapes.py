_base_ = [
    "../source_only/faster-rcnn_r50-coco_fpn_24k_kitti-to-cityscapes.py",
    "../_base_/papers/dss.py",
]
