# One image a step, as is usual for VGG16 detectors in domain adaptation.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=70000, val_interval=10000)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.001, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [dict(type="MultiStepLR", by_epoch=False, milestones=[50000], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=1)
