_base_ = "translation.py"

method = "htcn"
stages = dict(
    joint=dict(
        domains=dict(
            source=["source", "translation.source"], target=["target", "translation.target"]
        ),
        model=dict(
            type="WithContext",
            detector_type=None,
            backbone=dict(frozen_convs=4),
            context=dict(
                local=dict(
                    tap="features.13",
                    discriminator=dict(type="PixelDiscriminator"),
                    loss=dict(type="DomainLeastSquares"),
                ),
                middle=dict(
                    tap="features.20",
                    discriminator=dict(type="GlobalDiscriminator"),
                    loss=dict(type="DomainCrossEntropy"),
                    weight=0.15,
                ),
                image=dict(
                    tap=16,
                    discriminator=dict(type="GlobalDiscriminator"),
                    loss=dict(type="DomainFocal", gamma=3),
                ),
            ),
            reweighting=dict(local="certain", middle="uncertain"),
        ),
        fresh_weights=["context.*"],
        adapter=dict(
            heads=dict(
                instance=dict(
                    tap="roi",
                    fusion=2048,
                    discriminator=dict(
                        type="RoIDiscriminator", channels=[100, 100], batch_norm=True
                    ),
                    loss=dict(type="DomainFocal", gamma=3),
                    weight=0.5,
                )
            )
        ),
        optim_wrapper=dict(joint=dict(paramwise_cfg=dict(bias_lr_mult=2, bias_decay_mult=0))),
    )
)
