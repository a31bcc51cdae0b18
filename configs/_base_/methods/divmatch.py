# DivMatch: training on three translated copies of the source, with a five-domain discriminator.
_base_ = "translation.py"

method = "divmatch"
stages = dict(
    # Two more translators: one without the cycle loss, and one without the identity loss.
    colour_kept=_base_.stages.translation.to_dict(),
    cycle_kept=_base_.stages.translation.to_dict(),
    joint=dict(
        domains=dict(
            colour_kept=["colour_kept.source"],
            cycle_kept=["cycle_kept.source"],
            both_kept=["translation.source"],
        ),
        train_dataloader=dict(batch_size=2),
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
        # A lower learning rate, since four domains' detection losses are summed.
        optim_wrapper=dict(joint=dict(optimizer=dict(lr=0.001))),
        auto_scale_lr=dict(base_batch_size=2),
    ),
)
stages["colour_kept"]["adapter"]["cycle"] = 0
stages["cycle_kept"]["adapter"]["identity"] = 0
