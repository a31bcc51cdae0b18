# HTCN: Strong-Weak with context, translated images, re-weighted features and an RoI discriminator.
_base_ = "translation.py"

method = "htcn"
_pooled = dict(type="GlobalDiscriminator", channels=[128, 128, 128], batch_norm=False)
stages = dict(
    joint=dict(
        domains=dict(
            source=["source", "translation.source"], target=["target", "translation.target"]
        ),
        model=dict(
            type="WithContext",
            detector_type=None,
            context=dict(
                local=dict(
                    tap=4,
                    discriminator=dict(type="PixelDiscriminator", channels=[256, 128]),
                    loss=dict(type="DomainLeastSquares"),
                ),
                middle=dict(
                    tap=8, discriminator=_pooled, loss=dict(type="DomainCrossEntropy"), weight=0.15
                ),
                image=dict(tap=16, discriminator=_pooled, loss=dict(type="DomainFocal", gamma=3)),
            ),
            reweighting=dict(local="certain", middle="uncertain"),
            neutral_start=True,
        ),
        fresh_weights=["context.*"],
        adapter=dict(
            heads=dict(
                instance=dict(
                    tap="roi",
                    fusion=256,
                    discriminator=dict(
                        type="RoIDiscriminator", channels=[100, 100], batch_norm=True
                    ),
                    loss=dict(type="DomainFocal", gamma=3),
                    weight=0.5,
                )
            ),
            proposals=32,
        ),
    )
)
del _pooled
