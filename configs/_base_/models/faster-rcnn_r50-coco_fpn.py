# The backbone is DETR's ResNet-50, which was trained on COCO's boxes.
_base_ = "faster-rcnn_r50_fpn.py"

model = dict(
    backbone=dict(
        init_cfg=dict(
            checkpoint="hf://facebook/detr-resnet-50", prefix="model.backbone.conv_encoder.model."
        )
    )
)
