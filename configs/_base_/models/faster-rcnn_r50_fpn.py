_base_ = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"

model = dict(backbone=dict(init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")))
