# SCDA: align the regions where proposals cluster.
_base_ = "source.py"

method = "scda"
_adam = dict(optimizer=dict(type="Adam", lr=2e-4, weight_decay=1e-4))
stages = dict(
    regions=dict(
        adapter=dict(type="RegionAlignment", proposals=64, members=16, width=16, weight=0.1),
        train_cfg=dict(type="RegionAlignmentLoop", max_iters=300),
        optim_wrapper=dict(
            discriminators=_adam, estimator=_adam, decoders=_adam, detector=dict(like_source=0.2)
        ),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.125, by_epoch=False, begin=0, end=20),
            dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
        ],
        auto_scale_lr=dict(base_batch_size=4),
    )
)
del _adam
