# mmdet's Faster R-CNN, made small enough to train in minutes on a CPU.
_base_ = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"

model = dict(
    backbone=dict(
        depth=18,
        out_indices=(1, 2, 3),
        norm_cfg=dict(requires_grad=False),
        init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(in_channels=[128, 256, 512], out_channels=96, num_outs=3),
    rpn_head=dict(
        in_channels=96,
        feat_channels=96,
        anchor_generator=dict(scales=[1.5, 3, 6], strides=[8, 16, 32]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=96, featmap_strides=[8, 16, 32]),
        bbox_head=dict(in_channels=96, fc_out_channels=256),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(sampler=dict(num=96)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=200)),
)
