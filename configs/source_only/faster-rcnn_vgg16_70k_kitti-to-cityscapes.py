_base_ = [
    "../_base_/models/faster-rcnn_vgg16.py",
    "../_base_/datasets/kitti-to-cityscapes.py",
    "../_base_/schedules/sgd_70k.py",
    "../_base_/default_runtime.py",
]

default_hooks = dict(checkpoint=dict(interval=2000))
