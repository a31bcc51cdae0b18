# The original Faster R-CNN: one feature map at stride 16, and VGG16's fc6 and fc7 as the box head.
_base_ = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=16),
    backbone=dict(
        _delete_=True,
        type="VGG16",
        frozen_convs=3,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vgg16.tv_in1k"),
    ),
    neck=None,
    rpn_head=dict(
        in_channels=512,
        feat_channels=512,
        anchor_generator=dict(scales=[4, 8, 16, 32], strides=[16]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=512, featmap_strides=[16]),
        bbox_head=dict(
            type="VGG16BBoxHead",
            in_channels=512,
            fc_out_channels=4096,
            pretrained="hf://timm/vgg16.tv_in1k",
        ),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=12000, max_per_img=2000), rcnn=dict(sampler=dict(num=256))
    ),
    test_cfg=dict(rpn=dict(nms_pre=6000, max_per_img=300)),
)
