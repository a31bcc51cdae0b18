# The adversarial baselines train in one stage, from ImageNet weights.
_base_ = "../methods/source.py"

stages = dict(
    source=None,
    joint=dict(
        adapter=dict(type="JointAdversarial", heads=dict()),
        train_cfg=dict(type="JointLoop", max_iters=70000, val_interval=10000),
        optim_wrapper=dict(
            joint=dict(
                optimizer=dict(type="SGD", lr=0.001, momentum=0.9, weight_decay=5e-4),
                clip_grad=dict(max_norm=10),
            )
        ),
        param_scheduler=[dict(type="MultiStepLR", by_epoch=False, milestones=[50000], gamma=0.1)],
    ),
)
