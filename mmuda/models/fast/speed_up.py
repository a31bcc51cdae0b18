"""Speed-ups that are swapped into a built model. They change no config and no state dict."""

from typing import Any

import torch
from mmcv.cnn import Conv2d as MMConv2d
from mmcv.ops import RoIAlign
from mmdet.models import AnchorHead, BBoxHead, ConvFCBBoxHead, GridHead, SingleRoIExtractor
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.device import get_device
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmuda.device import on_gpu
from mmuda.models.dss import DSSConv
from mmuda.models.fast.folded_norm import fold_norms
from mmuda.models.fast.linear import OneDNNLinear
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.fast.sparse_rpn import SparseRPNHead
from mmuda.models.precision import keep_boxes_in_float32

# Other subclasses, such as weight-standardised and masked convolutions, `view` their weights.
_PLAIN_CONVOLUTIONS = (nn.Conv2d, MMConv2d, DSSConv)


def speed_up(model: nn.Module, *, fold: bool = True) -> None:
    """`fold` must be off where mmengine's `efficient_conv_bn_eval` will fold BN layers itself."""
    if fold:
        fold_norms(model)
    channels_last = not any(map(_breaks_in_channels_last, model.modules()))
    module: Any
    for module in model.modules():
        if type(module) in _PLAIN_CONVOLUTIONS and channels_last:
            # A convolution's output follows its weight's layout, so the inputs need no change.
            module.to(memory_format=torch.channels_last)
        elif type(module) is SingleRoIExtractor and _averages(module.roi_layers[0]):
            module.__class__ = GatherRoIExtractor
        elif type(module) is nn.Linear:
            module.__class__ = OneDNNLinear
        elif SparseRPNHead.fits(module):
            module.__class__ = SparseRPNHead
        # The less common heads, such as CenterNet's and SABL's, `view` their maps.
        if isinstance(module, BaseDenseHead | GridHead) and not isinstance(module, AnchorHead):
            module.register_forward_hook(lambda _head, _inputs, outputs: _usual_layout(outputs))
        if isinstance(module, BBoxHead) and not isinstance(module, ConvFCBBoxHead):
            module.register_forward_pre_hook(lambda _head, inputs: _usual_layout(inputs))
    keep_boxes_in_float32(model)


def use_library_ops(model: nn.Module) -> None:
    """For a baseline: no speed-up, and torchvision's RoIAlign."""
    for module in model.modules():
        if _averages(module):
            module.use_torchvision = True  # type: ignore[assignment]
    keep_boxes_in_float32(model)


def has_fast_bfloat16() -> bool:
    """Whether the hardware computes in bf16. Emulated, it is slower than float32."""
    if on_gpu():
        return torch.cuda.get_device_capability() >= (8, 0)
    return get_device() == "cpu" and torch.cpu._is_avx512_bf16_supported()


def half_precision() -> torch.dtype:
    """bf16, or fp16 on a GPU that lacks it."""
    unfit = on_gpu() and not has_fast_bfloat16()
    return torch.float16 if unfit else torch.bfloat16


def _breaks_in_channels_last(layer: nn.Module) -> bool:
    """On a CPU with AVX2, torch 2.16 corrupts the heap in the backward pass of a strided 1x1
    convolution that has fewer channels-last inputs than a vector register holds."""
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.weight.shape[1] < 16


def _averages(layer: nn.Module) -> bool:
    return type(layer) is RoIAlign and layer.pool_mode == "avg"


def _usual_layout(maps: Any) -> Any:
    return apply_to(maps, torch.is_tensor, Tensor.contiguous)
