_base_ = "joint_70k.py"

method = "bdc"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                image=dict(
                    tap=16,
                    discriminator=dict(type="GlobalDiscriminator"),
                    loss=dict(type="DomainCrossEntropy"),
                )
            )
        )
    )
)
