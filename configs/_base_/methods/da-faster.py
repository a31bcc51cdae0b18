# DA-Faster: an image-level and an RoI-level discriminator, and a consistency loss between them.
_base_ = "joint.py"

method = "da-faster"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                image=dict(
                    tap=16,
                    discriminator=dict(type="PixelDiscriminator", channels=[512]),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.3,
                ),
                instance=dict(
                    tap="roi",
                    discriminator=dict(type="RoIDiscriminator", channels=[256, 256]),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.1,
                ),
            ),
            proposals=32,
            consistency=0.1,
        ),
    )
)
