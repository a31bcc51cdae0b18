_base_ = "dss_faster-rcnn_r50_fpn_24k_kitti-to-cityscapes.py"

stages = dict(joint=None)
