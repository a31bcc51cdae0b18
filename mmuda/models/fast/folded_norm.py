"""A BN layer with fixed statistics is an affine map, which the convolution before it can apply."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmuda.models.dss import DSSConv


class FoldedNorm:
    """Takes over one convolution and its BN. Their weights, names and gradients stay the same."""

    def __init__(self, conv: Any, norm: Any) -> None:
        self.conv, self.norm = conv, norm
        self.fixed: dict[torch.dtype, tuple[Tensor, Tensor]] | None = None
        self.folded = False
        conv._conv_forward, norm.forward = self.convolve, self.normalize

    def convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Folding costs passes over the weight, and saves passes over the output. A hook on the
        # convolution, such as a tap, wants the convolution's own output.
        outputs = input.numel() / input.shape[1] / self.conv.stride[0] ** 2 * len(weight)
        worthwhile = self.fixed is not None or outputs > weight.numel()
        self.folded = worthwhile and not (self.norm.training or self.conv._forward_hooks)
        if self.folded and self.fixed is None:
            weight, bias = self._fold(weight, bias)
        elif self.folded and self.fixed is not None:
            dtype = input.dtype  # Under autocast, a layer's input is already in its precision.
            if dtype not in self.fixed:
                weight, bias = self._fold(weight, bias)
                self.fixed[dtype] = weight.to(dtype), bias.to(dtype)
            weight, bias = self.fixed[dtype]
        output: Tensor = nn.Conv2d._conv_forward(self.conv, input, weight, bias)
        return output

    def normalize(self, input: Tensor) -> Tensor:
        folded, self.folded = self.folded, False
        return input if folded else type(self.norm).forward(self.norm, input)

    def _fold(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        norm = self.norm
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = -norm.running_mean if bias is None else bias - norm.running_mean
        return weight * gain[:, None, None, None], norm.bias + shift * gain


def fold_norms(model: nn.Module) -> None:
    """Shared layers are not folded. RTMDet's levels share a convolution, but not its BN."""
    pairs = [pair for module in model.modules() for pair in _pairs(module)]
    uses = Counter(layer for _, layer in model.named_modules(remove_duplicate=False))
    for conv, norm in pairs:
        plain = type(conv) in (nn.Conv2d, DSSConv) and isinstance(norm, _BatchNorm)
        if plain and norm.affine and norm.track_running_stats and uses[conv] == uses[norm] == 1:
            FoldedNorm(conv, norm)


@contextmanager
def fixed_weights(model: nn.Module) -> Iterator[None]:
    """Fold each BN once, for a block that needs no gradient and changes no weight."""
    owners = (getattr(module.forward, "__self__", None) for module in model.modules())
    folds = [owner for owner in owners if isinstance(owner, FoldedNorm)]
    for fold in folds:
        fold.fixed = {}
    try:
        yield
    finally:
        for fold in folds:
            fold.fixed = None


def _pairs(module: Any) -> list[tuple[Any, Any]]:
    """The convolutions whose output goes only to a BN layer, in modules whose `forward` we know."""
    forward = type(module).forward
    if forward in (ResNet.forward, BasicBlock.forward, Bottleneck.forward):
        if getattr(module, "with_plugins", False) or getattr(module, "with_cp", False):
            return []
        names = [(f"conv{index}", f"norm{index}") for index in (1, 2, 3)]
        return [(getattr(module, c), getattr(module, n)) for c, n in names if hasattr(module, c)]
    if forward is nn.Sequential.forward:
        return list(zip(module, list(module)[1:], strict=False))
    if forward is ConvModule.forward and module.order[:2] == ("conv", "norm"):
        return [] if module.efficient_conv_bn_eval_forward else [(module.conv, module.norm)]
    return []
