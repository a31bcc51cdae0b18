# A full-size CycleGAN before the joint stage.
_base_ = "joint_70k.py"

_adam = dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.5, 0.999)))
stages = dict(
    translation=dict(
        translator=dict(zoom=1.0),
        model=dict(_delete_=True, type="Translator", width=64, blocks=9),
        adapter=dict(type="CycleGAN", crop=256, cycle=10.0, identity=5.0),
        train_dataloader=dict(batch_size=1),
        train_cfg=dict(type="CycleGANLoop", max_iters=600000),
        optim_wrapper=dict(generators=_adam, discriminators=_adam),
        param_scheduler=[
            dict(
                type="LinearLR",
                start_factor=1,
                end_factor=0,
                by_epoch=False,
                begin=300000,
                end=600000,
            )
        ],
        auto_scale_lr=dict(base_batch_size=1),
    )
)
del _adam
