# The default method: a labeller pseudo-labels the target, and the detector learns from that.
_base_ = "labeller.py"

method = "auto"
stages = dict(
    self_training=dict(
        model_labels=dict(threshold=0.45),
        adapter=dict(
            type="SelfTraining",
            threshold=None,  # No mean teacher: the labeller's pseudo-labels are the only ones.
            recolour=0.8,
            source_view=dict(jitter=0.2, blurred=0),
            target_view=dict(jitter=0.2, blurred=0),
        ),
        train_dataloader=dict(batch_size=2),
        train_cfg=dict(type="JointLoop", max_iters=1500),
        optim_wrapper=dict(joint=dict(like_source=1.0)),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.02, by_epoch=False, begin=0, end=30),
            dict(type="CosineAnnealingLR", eta_min_ratio=0.1, by_epoch=False),
        ],
        custom_hooks=[dict(type="DetectorEMAHook", momentum=0.01)],
        auto_scale_lr=dict(base_batch_size=2),
    )
)
