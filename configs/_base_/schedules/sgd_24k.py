# About 16 epochs of Cityscapes at two images a step, with mmdet's learning rate per image.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=24000, val_interval=4000)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=0.0025, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, begin=0, end=500),
    dict(type="MultiStepLR", by_epoch=False, milestones=[18000], gamma=0.1),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)
