# Progressive DA: align the source with its translated copies, and then those with the target.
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
stages = dict(
    joint=dict(
        domains=dict(target=["translation.source"]),
        adapter=dict(heads=_heads),
        train_cfg=dict(max_iters=150),
    ),
    onward=dict(
        _base_.stages.joint.to_dict(),
        domains=dict(source=["translation.source"]),
        adapter=dict(type="JointAdversarial", heads=_heads, weighted=True, keep_heads=True),
    ),
)
del _heads
