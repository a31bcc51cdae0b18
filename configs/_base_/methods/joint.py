# The stage that the adversarial methods share. Each adds its own `heads`.
_base_ = "source.py"

stages = dict(
    joint=dict(
        adapter=dict(type="JointAdversarial", heads=dict()),
        train_cfg=dict(type="JointLoop", max_iters=300),
        optim_wrapper=dict(
            joint=dict(
                optimizer=dict(type="SGD", lr=0.002, momentum=0.9, weight_decay=1e-4),
                paramwise_cfg=dict(custom_keys=dict(discriminator=dict(lr_mult=10))),
                clip_grad=dict(max_norm=10),
            )
        ),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.02, by_epoch=False, begin=0, end=20),
            dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
        ],
        custom_hooks=[dict(type="ReversalRampHook")],
        auto_scale_lr=dict(base_batch_size=4),
    )
)
