_base_ = "strong-source.py"

method = "mean-teacher"
stages = dict(
    self_training=dict(
        adapter=dict(
            type="SelfTraining",
            threshold=0.8,
            soft=True,
            source_view=dict(erased=3),
            target_view=dict(masked=0.5),
        ),
        train_cfg=dict(type="JointLoop", max_iters=30000, val_interval=5000),
        optim_wrapper=dict(joint=dict(like_source=1.0)),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.001, by_epoch=False, begin=0, end=500)
        ],
        custom_hooks=[dict(type="DetectorEMAHook", momentum=0.0004)],
    ),
)
