# 26 epochs of Cityscapes, the first of them a warm-up, at eight images of each domain a step.
_base_ = "../methods/source.py"

method = "scda"
_adam = dict(optimizer=dict(type="Adam", lr=1e-4, weight_decay=1e-4))
stages = dict(
    source=None,
    regions=dict(
        model=dict(
            backbone=dict(frozen_convs=0),
            rpn_head=dict(anchor_generator=dict(scales=[2, 4, 8, 16, 32])),
            train_cfg=dict(rcnn=dict(sampler=dict(num=512))),
        ),
        adapter=dict(type="RegionAlignment", proposals=512, regions=4, members=128, weight=0.1),
        train_dataloader=dict(batch_size=8),
        train_cfg=dict(type="RegionAlignmentLoop", max_iters=9672, val_interval=1860),
        optim_wrapper=dict(discriminators=_adam, estimator=_adam, decoders=_adam, detector=_adam),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.125, by_epoch=False, begin=0, end=372),
            dict(type="MultiStepLR", by_epoch=False, milestones=[6324, 8556], gamma=0.1),
        ],
        auto_scale_lr=dict(base_batch_size=8),
    ),
)
del _adam
