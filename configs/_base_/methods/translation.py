# A CycleGAN, scaled down for a CPU. Later stages name its translated copies in their `domains`.
_base_ = "joint.py"

stages = dict(
    translation=dict(
        translator=dict(zoom=1.0),
        model=dict(_delete_=True, type="Translator", width=16, blocks=2, skip=True),
        adapter=dict(type="CycleGAN", crop=96, cycle=10.0, identity=5.0),
        train_dataloader=dict(batch_size=1),
        train_cfg=dict(type="CycleGANLoop", max_iters=1000),
        optim_wrapper=dict(
            generators=dict(optimizer=dict(type="Adam", lr=5e-4, betas=(0.5, 0.999))),
            discriminators=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.5, 0.999))),
        ),
        param_scheduler=[
            dict(
                type="LinearLR",
                start_factor=1,
                end_factor=0.01,
                by_epoch=False,
                begin=500,
                end=1000,
            )
        ],
        auto_scale_lr=dict(base_batch_size=1),
    )
)
