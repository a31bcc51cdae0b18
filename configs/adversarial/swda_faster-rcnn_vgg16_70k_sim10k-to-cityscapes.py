_base_ = [
    "../source_only/faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py",
    "../_base_/papers/swda.py",
]

stages = dict(joint=dict(adapter=dict(heads=dict(local=dict(weight=0.1), image=dict(weight=0.1)))))
