# Any labelled source and unlabelled target, with the longer side at 512 pixels.
# Training sees crops, which cost a CPU far less than whole images.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="RandomResize", scale=(512, 512), ratio_range=(0.8, 1.3), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(384, 224), allow_negative_crop=True),
    dict(type="FilterAnnotations", min_gt_bbox_wh=(2, 2), keep_empty=False),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(512, 512), keep_ratio=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(type="LabelledImages", data_root="data/source", pipeline=train_pipeline),
)
target_dataset = dict(type="ImageFolder", data_root="data/target")
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="LabelledImages", data_root="data/val", test_mode=True, pipeline=test_pipeline
    ),
)
val_evaluator = dict(type="DetectionAP")
val_cfg = dict(type="ValLoop")
