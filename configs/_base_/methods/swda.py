# Strong-Weak without context: a local discriminator on an early feature map, and a global one.
_base_ = "joint.py"

method = "swda"
stages = dict(
    joint=dict(
        adapter=dict(
            heads=dict(
                local=dict(
                    tap=8,
                    discriminator=dict(type="PixelDiscriminator", channels=[256, 128]),
                    loss=dict(type="DomainLeastSquares"),
                ),
                image=dict(
                    tap=16,
                    discriminator=dict(
                        type="GlobalDiscriminator", channels=[128, 128, 128], batch_norm=False
                    ),
                    loss=dict(type="DomainFocal", gamma=5),
                ),
            )
        ),
        # These losses have small gradients. With cross-entropy, this learning rate can diverge.
        optim_wrapper=dict(joint=dict(optimizer=dict(lr=0.005))),
    )
)
