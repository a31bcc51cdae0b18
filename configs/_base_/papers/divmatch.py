_base_ = "translation.py"

method = "divmatch"
stages = dict(
    colour_kept=_base_.stages.translation.to_dict(),
    cycle_kept=_base_.stages.translation.to_dict(),
    joint=dict(
        domains=dict(
            colour_kept=["colour_kept.source"],
            cycle_kept=["cycle_kept.source"],
            both_kept=["translation.source"],
        ),
        model=dict(backbone=dict(frozen_convs=4)),
        adapter=dict(
            heads=dict(
                image=dict(
                    tap=16,
                    discriminator=dict(type="PixelDiscriminator", channels=[512], domains=5),
                    loss=dict(type="DomainSoftmax"),
                    reversal=0.1,
                    weight=0.5,
                )
            )
        ),
        train_cfg=dict(max_iters=80000),
        optim_wrapper=dict(
            joint=dict(
                paramwise_cfg=dict(
                    bias_lr_mult=2,
                    bias_decay_mult=0,
                    custom_keys=dict(discriminator=dict(lr_mult=10)),
                )
            )
        ),
    ),
)
stages["colour_kept"]["adapter"]["cycle"] = 0
stages["cycle_kept"]["adapter"]["identity"] = 0
