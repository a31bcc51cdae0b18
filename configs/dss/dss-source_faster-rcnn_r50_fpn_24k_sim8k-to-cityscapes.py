_base_ = "dss_faster-rcnn_r50_fpn_24k_sim8k-to-cityscapes.py"

stages = dict(joint=None)
