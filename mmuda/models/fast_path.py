"""Speed-ups that are swapped into a built model. They change no config and no state dict."""

from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention, RoIAlign
from mmdet.models import AnchorHead, BBoxHead, ConvFCBBoxHead, GridHead, SingleRoIExtractor
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.utils import apply_to
from mmengine.utils.dl_utils import mmcv_full_available
from torch import Tensor, nn

from mmuda.models.fast.folded_norm import fold_norms
from mmuda.models.fast.linear import OneDNNLinear
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.fast.sparse_rpn import SparseRPNHead


def speed_up(model: nn.Module, *, fold: bool = True) -> None:
    """`fold` must be off where mmengine's `efficient_conv_bn_eval` will fold BN layers itself."""
    if fold:
        fold_norms(model)
    module: Any
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            # A convolution's output follows its weight's layout, so the inputs need no change.
            module.to(memory_format=torch.channels_last)
        elif type(module) is SingleRoIExtractor and _averages(module.roi_layers[0]):
            module.__class__ = GatherRoIExtractor
        elif type(module) is nn.Linear:
            module.__class__ = OneDNNLinear
        elif SparseRPNHead.fits(module):
            module.__class__ = SparseRPNHead
        if isinstance(module, BaseDenseHead | BBoxHead):
            module.register_forward_hook(_outputs_in_float32)
        if isinstance(module, MultiScaleDeformableAttention):  # Its positions follow its values.
            module.value_proj.register_forward_hook(_outputs_in_float32)
        # The less common heads, such as CenterNet's and SABL's, `view` their maps.
        if isinstance(module, BaseDenseHead | GridHead) and not isinstance(module, AnchorHead):
            module.register_forward_hook(lambda _head, _inputs, outputs: _usual_layout(outputs))
        if isinstance(module, BBoxHead) and not isinstance(module, ConvFCBBoxHead):
            module.register_forward_pre_hook(lambda _head, inputs: _usual_layout(inputs))


def use_library_ops(model: nn.Module) -> None:
    """For a baseline: pool with compiled mmcv or, without it, with torchvision."""
    for module in model.modules():
        if _averages(module) and not mmcv_full_available():
            module.use_torchvision = True  # type: ignore[assignment]


def has_fast_bfloat16() -> bool:
    """Whether the hardware computes in bf16. Emulated, it is slower than float32."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_capability() >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def half_precision() -> torch.dtype:
    """bf16, but on a GPU that lacks it, or under compiled mmcv, whose CUDA kernels do."""
    unfit = torch.cuda.is_available() and (mmcv_full_available() or not has_fast_bfloat16())
    return torch.float16 if unfit else torch.bfloat16


def _averages(layer: nn.Module) -> bool:
    return type(layer) is RoIAlign and layer.pool_mode == "avg"


def _usual_layout(maps: Any) -> Any:
    return apply_to(maps, torch.is_tensor, Tensor.contiguous)


def _outputs_in_float32(_head: nn.Module, _inputs: Any, outputs: Any) -> Any:
    """Under autocast, boxes would otherwise be decoded, and losses summed, with 8 bits."""
    halves = (torch.bfloat16, torch.float16)
    return apply_to(outputs, lambda x: isinstance(x, Tensor) and x.dtype in halves, Tensor.float)
