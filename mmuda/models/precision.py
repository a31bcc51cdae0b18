"""Under mixed precision, keep boxes, scores and losses in float32.

bf16 has 8 significant bits, so it places a box in a 1,000-pixel image to within 4 pixels. CUDA's
autocast also refuses `binary_cross_entropy`, which several heads' losses call.
"""

from functools import partial
from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.models import BaseRoIExtractor, BBoxHead, DETRHead, GridHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmuda.models.fast.roi_extractor import GatherRoIExtractor

# The layers outside the head that compute the reference points of DETR's variants.
_REFERENCE_POINT_LAYERS = ("reference_points_fc", "ref_point_head")


def keep_boxes_in_float32(model: nn.Module) -> None:
    """The convolutions and the attention, where the time goes, still follow autocast."""
    for name, module in model.named_modules():
        if isinstance(module, BaseDenseHead | BBoxHead | GridHead):
            module.register_forward_hook(_cast_outputs)
        if isinstance(module, BaseDenseHead | DETRHead):
            _run_in_float32(module, "loss_by_feat", "predict_by_feat")
        # These give whole coordinates, not offsets from an anchor, and decoders call them directly.
        if isinstance(module, DETRHead) or name.endswith(_REFERENCE_POINT_LAYERS):
            for layer in module.modules():
                if isinstance(layer, nn.Linear):
                    _run_in_float32(layer, "forward")
        # mmcv and mmdet cast sampling positions and RoIs to the type of the features.
        if isinstance(module, MultiScaleDeformableAttention):
            module.value_proj.register_forward_hook(_cast_outputs)
        if isinstance(module, BaseRoIExtractor) and not isinstance(module, GatherRoIExtractor):
            module.register_forward_pre_hook(_cast_inputs)


def _run_in_float32(module: nn.Module, *methods: str) -> None:
    for method in methods:
        # Unlike a closure, a partial follows its module through `deepcopy`.
        setattr(module, method, partial(_call_without_autocast, module, method))


def _call_without_autocast(module: nn.Module, method: str, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast(next(module.parameters()).device.type, enabled=False):
        return getattr(type(module), method)(module, *_to_float32(args), **kwargs)


def _cast_inputs(_module: nn.Module, inputs: Any) -> Any:
    return _to_float32(inputs)


def _cast_outputs(_module: nn.Module, _inputs: Any, outputs: Any) -> Any:
    return _to_float32(outputs)


def _to_float32(values: Any) -> Any:
    halves = (torch.bfloat16, torch.float16)
    return apply_to(values, lambda x: isinstance(x, Tensor) and x.dtype in halves, Tensor.float)
