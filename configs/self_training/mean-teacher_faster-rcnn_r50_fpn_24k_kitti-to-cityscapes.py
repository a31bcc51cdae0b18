_base_ = [
    "../_base_/models/faster-rcnn_r50_fpn.py",
    "../_base_/datasets/kitti-to-cityscapes.py",
    "../_base_/schedules/sgd_24k.py",
    "../_base_/default_runtime.py",
    "../_base_/papers/mean-teacher.py",
]

train_dataloader = dict(batch_size=2)
default_hooks = dict(checkpoint=dict(interval=2000))
