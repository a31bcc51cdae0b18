_base_ = [
    "../source_only/faster-rcnn_r50_fpn_24k_sim8k-to-cityscapes.py",
    "../_base_/papers/dss.py",
]
