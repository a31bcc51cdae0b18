_base_ = [
    "../_base_/models/faster-rcnn_r18_tiny-fpn.py",
    "../_base_/datasets/folders_512.py",
    "../_base_/schedules/adamw_800.py",
    "../_base_/default_runtime.py",
]
