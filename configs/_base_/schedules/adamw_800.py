train_cfg = dict(type="IterBasedTrainLoop", max_iters=800, val_interval=800)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, begin=0, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=4)
