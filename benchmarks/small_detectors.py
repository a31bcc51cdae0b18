"""Shrink one of mmdet's configs, so that it trains in seconds and downloads nothing.

Every kind of layer, head, loss and augmentation stays. Widths, depths, counts and images shrink.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from mmdet.models import DetectoRS_ResNet, Res2Net, ResNeSt, ResNet
from mmdet.registry import MODELS
from mmengine.config import ConfigDict

from mmuda.autoconfig.image_scale import longer_side
from mmuda.config import Settings, plain, read_config, short_type, walk, without_pretrained
from mmuda.config.pipelines import inference_pipeline

_NARROW_RESNET = dict(base_channels=8, stem_channels=8)
_BACKBONES: dict[str, Settings] = {
    "ConvNeXt": dict(arch=dict(depths=[1] * 4, channels=[16, 32, 64, 128])),
    "CSPDarknet": dict(deepen_factor=0.1, widen_factor=0.125),
    "CSPNeXt": dict(widen_factor=0.125),
    "DetectoRS_ResNet": _NARROW_RESNET,
    "EfficientNet": dict(arch="b0"),
    "HourglassNet": dict(
        downsample_times=1, stage_channels=[32] * 2, stage_blocks=[1] * 2, feat_channel=32
    ),
    "MobileNetV2": dict(widen_factor=0.25),
    "PyramidVisionTransformerV2": dict(num_layers=[1] * 4),
    "Res2Net": _NARROW_RESNET,
    "ResNeSt": dict(base_channels=16, stem_channels=16),
    "ResNet": _NARROW_RESNET,
    "SwinTransformer": dict(embed_dims=24, depths=[2, 1, 1, 1]),
    # Without a checkpoint, mmdet leaves these weights uninitialised.
    "TridentResNet": dict(init_cfg=dict(type="Kaiming", layer=["Conv2d", "TridentConv"])),
    "TIMMBackbone": dict(model_name="test_efficientnet"),
}
_AT_MOST = dict(
    corner_topk=32,
    depth=50,
    max_per_img=8,
    nms_post=32,
    nms_pre=32,
    num=8,
    num_blocks=1,
    num_convs=2,
    num_dn_queries=8,
    num_layers=2,
    num_proposals=16,
    num_queries=16,
    point_feat_channels=32,
    score_thr=0.0,  # So that an untrained detector has boxes for NMS and for its student.
    stack_times=1,
    stacked_convs=2,
)
_IMAGE_SIDE = 160


@contextmanager
def shallow_resnets() -> Iterator[None]:
    """Give ResNet-50 and its variants 5 blocks, not 16. DCN and plugins need its kind of block."""
    with ExitStack() as patches:
        for kind in (ResNet, Res2Net, ResNeSt, DetectoRS_ResNet):
            block, _ = kind.arch_settings[50]
            patches.enter_context(patch.dict(kind.arch_settings, {50: (block, (1, 1, 2, 1))}))
        yield


def small_config(name: str) -> Settings:
    """`name` is a path among mmdet's configs, without `.py`."""
    cfg = read_config(f"mmdet::{name}.py")
    cfg.pop("load_from", None)
    cfg["train_dataloader"]["batch_size"] = 2
    cfg["auto_scale_lr"] = dict(base_batch_size=2)
    cfg["optim_wrapper"]["optimizer"]["lr"] = 1e-5  # The weights are random, and there is no time.
    model = cfg["model"]
    without_pretrained(model)
    for node in walk(model):
        counts = (key for key in _AT_MOST if isinstance(node.get(key), int | float))
        node.update({key: min(node[key], _AT_MOST[key]) for key in counts})
        if "paths" in node:  # FPG
            node.update(paths=node["paths"][:1], skip_inds=[()] * node["num_outs"])
    if shared_head := model.get("roi_head", {}).get("shared_head"):
        # It is a stage of a full-width ResNet. The second is a quarter as wide as the fourth.
        shared_head["stage"] = 1
        _narrow(model, 4)
        model["backbone"].update(base_channels=16, stem_channels=16)
    else:
        _narrow(model, 8)
    if not longer_side(inference_pipeline(cfg)):  # These train on crops and test without resizing.
        for step in walk(cfg["train_dataloader"]):
            step.update({key: (128, 128) for key in ("crop_size", "scale") if key in step})
    return cfg


def image_size(cfg: Settings) -> int | None:
    """The value for `adapt`'s option of that name, if the detector can take one."""
    fixed = any("input_size" in node for node in walk(cfg["model"]))  # SSD
    if fixed or not longer_side(inference_pipeline(cfg)):
        return None
    # These necks need sides that their coarsest stride divides.
    divisible = any(short_type(node) in ("FPG", "NASFPN") for node in walk(cfg["model"]))
    return 128 if divisible else _IMAGE_SIDE


def _narrow(model: Settings, factor: int) -> None:
    backbone, is_detr = model["backbone"], "decoder" in model
    for node in walk(model):
        if "DeformRoIPool" in short_type(node):
            node["deform_fc_channels"] = 256
        if node.get("num_groups") == 32:
            node["num_groups"] = 8
        for key in node:
            # DETR's variants assume 256 channels in several places.
            if ("channel" in key or key == "rfp_inplanes") and (not is_detr or "forward" in key):
                node[key] = _narrowed(node[key], factor)
    backbone.update(_BACKBONES.get(short_type(backbone), {}))
    for stage in backbone.get("extra", {}).values():  # HRNet
        stage.update(num_modules=1, num_blocks=[1] * stage["num_branches"])
    if not (neck := next(walk(model.get("neck")), None)):
        return
    if "rfp_backbone" in neck:
        neck["rfp_backbone"].update(_NARROW_RESNET)
        neck["aspp_out_channels"] = neck["rfp_backbone"]["rfp_inplanes"] // 4
    probe = MODELS.build(ConfigDict(plain(backbone)))
    probe.eval()
    with torch.no_grad():
        maps = probe(torch.zeros(1, 3, 96, 96))
    channels = [level.shape[1] for level in maps[bool(backbone.get("output_img")) :]]
    if isinstance(neck["in_channels"], int):
        neck["in_channels"] = channels[-1]
    else:
        neck["in_channels"] = channels[:: -1 if short_type(neck) == "YOLOV3Neck" else 1]
    if short_type(neck) == "SSDNeck":
        widths = [*channels, *neck["out_channels"][len(channels) :]]
        neck["out_channels"] = model["bbox_head"]["in_channels"] = widths


def _narrowed(width: Any, factor: int) -> Any:
    if isinstance(width, list | tuple):
        return [_narrowed(each, factor) for each in width]
    return width // factor if isinstance(width, int) and width >= 256 else width
