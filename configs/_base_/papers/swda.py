_base_ = "joint_70k.py"

method = "swda"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                local=dict(
                    tap="features.15",
                    discriminator=dict(type="PixelDiscriminator"),
                    loss=dict(type="DomainLeastSquares"),
                ),
                image=dict(
                    tap=16,
                    discriminator=dict(type="GlobalDiscriminator"),
                    loss=dict(type="DomainFocal", gamma=5),
                ),
            )
        )
    )
)
