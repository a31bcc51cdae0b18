_base_ = "translation.py"

method = "progressive"
_heads = dict(
    image=dict(
        tap=16,
        discriminator=dict(type="PixelDiscriminator", channels=[64, 64, 64], kernel=3, slope=0.2),
        loss=dict(type="DomainCrossEntropy"),
        weight=0.1,
    )
)
_shared = dict(
    model=dict(backbone=dict(frozen_convs=0)),
    optim_wrapper=dict(
        joint=dict(
            _base_.stages.joint.optim_wrapper.joint.to_dict(),
            paramwise_cfg=dict(custom_keys=dict(discriminator=dict(decay_mult=0))),
        )
    ),
)
stages = dict(
    source=dict(_delete_=True),
    joint=dict(_shared, domains=dict(target=["translation.source"]), adapter=dict(heads=_heads)),
    onward=dict(
        _shared,
        domains=dict(source=["translation.source"]),
        adapter=dict(type="JointAdversarial", heads=_heads, weighted=True, keep_heads=True),
        train_cfg=dict(type="JointLoop", max_iters=60000, val_interval=10000),
    ),
)
del _heads, _shared
