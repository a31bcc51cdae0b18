_base_ = "dss_faster-rcnn_r50-coco_fpn_24k_cityscapes-to-foggy-all.py"

stages = dict(joint=None)
