_base_ = "../methods/source.py"

method = "dss"
dss = dict(mode="project", strength=1.0)
stages = dict(
    joint=dict(
        adapter=dict(
            type="JointAdversarial",
            heads=dict(
                image=dict(
                    tap=32,
                    discriminator=dict(type="PixelDiscriminator", channels=[512]),
                    loss=dict(type="DomainCrossEntropy"),
                    reversal=0.1,
                )
            ),
        ),
        train_cfg=dict(type="JointLoop", max_iters=12000, val_interval=4000),
        optim_wrapper=dict(
            joint=dict(optimizer=dict(type="SGD", lr=0.0025, momentum=0.9, weight_decay=1e-4))
        ),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.001, by_epoch=False, begin=0, end=500),
            dict(type="MultiStepLR", by_epoch=False, milestones=[9000], gamma=0.1),
        ],
    )
)
