# What the standard benchmarks share: a shorter side of 600, flips, and COCO's and VOC's AP.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=(1200, 600), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(1200, 600), keep_ratio=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    batch_size=1,
    num_workers=4,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(pipeline=train_pipeline),
)
target_dataset = dict(type="CityscapesImages", data_root="data/cityscapes")
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="Cityscapes", data_root="data/cityscapes", test_mode=True, pipeline=test_pipeline
    ),
)
val_evaluator = [dict(type="DetectionAP"), dict(type="VOCAP")]
val_cfg = dict(type="ValLoop")
