_base_ = "joint_70k.py"

method = "da-faster"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                image=dict(
                    tap=16,
                    discriminator=dict(type="PixelDiscriminator", channels=[512]),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.1,
                ),
                instance=dict(
                    tap="roi",
                    discriminator=dict(type="RoIDiscriminator"),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.1,
                ),
            ),
            consistency=0.1,
        )
    )
)
