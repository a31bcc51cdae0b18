# A small Faster R-CNN on a frozen DINOv2, which pseudo-labels the target for the later stages.
_base_ = "strong-source.py"

stages = dict(
    labeller=dict(
        labeller=dict(zoom=1.3125, longest_side=1344),
        model=dict(
            _delete_=True,
            type="FasterRCNN",
            data_preprocessor=dict(
                type="DetDataPreprocessor",
                mean=[123.675, 116.28, 103.53],
                std=[58.395, 57.12, 57.375],
                bgr_to_rgb=True,
                pad_size_divisor=14,
            ),
            backbone=dict(type="DINOv2", size="small"),
            neck=dict(type="TokenPyramid", out_channels=96),
            rpn_head=dict(
                type="RPNHead",
                in_channels=96,
                feat_channels=96,
                anchor_generator=dict(
                    type="AnchorGenerator",
                    scales=[2, 4, 8],
                    ratios=[0.5, 1.0, 2.0],
                    strides=[7, 14, 28],
                ),
                loss_bbox=dict(type="L1Loss"),
            ),
            roi_head=dict(
                type="StandardRoIHead",
                bbox_roi_extractor=dict(
                    type="SingleRoIExtractor",
                    roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=0),
                    out_channels=96,
                    featmap_strides=[7, 14, 28],
                    finest_scale=49,
                ),
                bbox_head=dict(
                    type="Shared2FCBBoxHead",
                    in_channels=96,
                    fc_out_channels=256,
                    num_classes=1,
                    loss_bbox=dict(type="L1Loss"),
                ),
            ),
            train_cfg=dict(
                rpn=dict(
                    assigner=dict(
                        type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3
                    ),
                    sampler=dict(
                        type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False
                    ),
                    allowed_border=-1,
                    pos_weight=-1,
                ),
                rpn_proposal=dict(
                    nms_pre=300,
                    max_per_img=200,
                    nms=dict(type="nms", iou_threshold=0.7),
                    min_bbox_size=0,
                ),
                rcnn=dict(
                    assigner=dict(
                        type="MaxIoUAssigner",
                        pos_iou_thr=0.5,
                        neg_iou_thr=0.5,
                        match_low_quality=False,
                    ),
                    sampler=dict(type="RandomSampler", num=96, pos_fraction=0.25),
                    pos_weight=-1,
                ),
            ),
            test_cfg=dict(
                rpn=dict(
                    nms_pre=300,
                    max_per_img=200,
                    nms=dict(type="nms", iou_threshold=0.7),
                    min_bbox_size=0,
                ),
                rcnn=dict(score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
            ),
        ),
        adapter=dict(type="Labeller", zoom=(0.8, 1.5), crop=(20, 32), threshold=0.45, dropout=0.3),
        train_dataloader=dict(batch_size=2),
        train_cfg=dict(type="LabellerLoop", max_iters=900, warmup_iters=500, rounds=3),
        optim_wrapper=dict(
            joint=dict(
                optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
                clip_grad=dict(max_norm=10),
            )
        ),
        param_scheduler=[
            dict(type="LinearLR", start_factor=0.04, by_epoch=False, begin=0, end=30),
            dict(type="CosineAnnealingLR", eta_min_ratio=0.1, by_epoch=False),
        ],
        auto_scale_lr=dict(base_batch_size=2),
    )
)
