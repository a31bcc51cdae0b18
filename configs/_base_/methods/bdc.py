# BDC-Faster: one image-level domain discriminator behind gradient reversal.
_base_ = "joint.py"

method = "bdc"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                image=dict(
                    tap=16,
                    discriminator=dict(
                        type="GlobalDiscriminator", channels=[128, 128, 128], batch_norm=False
                    ),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.3,
                )
            )
        )
    )
)
