_base_ = [
    "../source_only/faster-rcnn_vgg16_70k_sim10k-to-cityscapes.py",
    "../_base_/papers/swda-context.py",
]

stages = dict(joint=dict(model=dict(context=dict(local=dict(weight=0.1), image=dict(weight=0.1)))))
