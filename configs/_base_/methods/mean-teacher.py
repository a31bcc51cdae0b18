# Self-training on pseudo-labels from an EMA of the detector.
_base_ = "strong-source.py"

method = "mean-teacher"
stages = dict(
    self_training=dict(
        adapter=dict(
            type="SelfTraining",
            threshold="calibrated",
            soft=False,
            source_view=dict(jitter=0.6, blurred=0.2),
            target_view=dict(blurred=0.2, masked=0.2),
        ),
        train_dataloader=dict(batch_size=2),
        train_cfg=dict(type="JointLoop", max_iters=500),
        optim_wrapper=dict(joint=dict(like_source=0.5)),
        param_scheduler=[dict(type="LinearLR", start_factor=0.02, by_epoch=False, begin=0, end=30)],
        custom_hooks=[dict(type="DetectorEMAHook", momentum=0.01)],
        auto_scale_lr=dict(base_batch_size=2),
    )
)
