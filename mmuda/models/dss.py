"""The `DSSConv` layer of Domain-Specific Suppression (https://arxiv.org/abs/2105.03570).

`mmuda.methods.dss` explains the method. The layer is here because any stage of any method can use
it.
"""

from collections.abc import Container, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from mmcv.cnn import Conv2d as MMConv2d
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.errors import UserError, some_of

SCALE = "dss_scale"
_PLAIN = (nn.Conv2d, MMConv2d)


@MODELS.register_module()
class DSSConv(nn.Conv2d):
    """A `Conv2d` whose weight gradient `g` becomes `g - strength * <g, U> U`, with `U = W / |W|`.

    That is the paper's Equation 4, with `strength` as λ. In `project` mode the layer convolves with
    `W` itself. In `normalize` mode (Equations 5 to 12) it convolves with `scale * U`. By default,
    `scale` is the norm of the weights as they are loaded or initialised, which keeps a pretrained
    network's function. In the paper's literal form it is 1.
    """

    mode: str
    fixed_scale: float | None

    def __init__(
        self,
        *args: Any,
        mode: str = "project",
        strength: float = 1.0,
        scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.configure(mode, strength, scale)

    def configure(
        self, mode: str = "project", strength: float = 1.0, scale: float | None = None
    ) -> None:
        if mode not in ("project", "normalize"):
            raise UserError(f"DSS has no mode '{mode}'. Use 'project' or 'normalize'.")
        if (mode == "project" and scale is not None) or (mode == "normalize" and strength != 1):
            raise UserError("DSS takes `strength` in project mode, and `scale` in normalize mode.")
        if SCALE in self._buffers and (mode, scale) != (self.mode, self.fixed_scale):
            with torch.no_grad():  # The weight takes over the old scale.
                self.weight.mul_(_gain(self.get_buffer(SCALE), _norm(self.weight)))
            delattr(self, SCALE)
        self.mode, self.strength, self.fixed_scale = mode, strength, scale
        if mode == "normalize" and SCALE not in self._buffers:
            # Negative until first use, since initialisers write the weight after construction.
            self.register_buffer(SCALE, self.weight.new_full((), scale or -1.0))

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.mode == "normalize" or (weight.requires_grad and torch.is_grad_enabled()):
            weight = _Suppress.apply(weight, self.strength, self._buffers.get(SCALE))
        output: Tensor = self._conv_forward(input, weight, self.bias)
        return output

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.mode == "normalize" and prefix + "weight" in state:
            default = self.fixed_scale or _norm(state[prefix + "weight"])
            state.setdefault(prefix + SCALE, torch.as_tensor(default))
        super()._load_from_state_dict(state, prefix, *args)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode}, strength={self.strength}"


class _Suppress(torch.autograd.Function):
    """Forward: the weight, rescaled to the norm `scale` if there is one. Backward: Equation 4."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, strength: float, scale: Tensor | None) -> Tensor:
        square, gain = _dot(weight, weight), None
        if scale is not None:
            norm = square.sqrt()
            gain = _gain(scale.copy_(torch.where(scale < 0, norm, scale)), norm)
        ctx.save_for_backward(weight, square, gain)
        ctx.strength = strength
        return weight.view_as(weight) if gain is None else weight * gain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        weight, square, gain = ctx.saved_tensors
        along = torch.where(square > 0, _dot(gradient, weight) / square, 0)
        # This can be done in place, since nothing else holds the convolution's gradient.
        gradient.addcmul_(weight, along, value=-ctx.strength)
        return gradient if gain is None else gradient.mul_(gain), None, None


def _dot(first: Tensor, second: Tensor) -> Tensor:
    if second.is_contiguous(memory_format=torch.channels_last):  # Flatten without a copy.
        first, second = first.permute(0, 2, 3, 1), second.permute(0, 2, 3, 1)
    with torch.autocast(first.device.type, enabled=False):
        return first.flatten() @ second.flatten()


def _norm(weight: Tensor) -> Tensor:
    return _dot(weight, weight).sqrt()


def _gain(scale: Tensor, norm: Tensor) -> Tensor:
    """A weight that is, or began as, all zeros has no direction to normalise to."""
    return torch.where((scale > 0) & (norm > 0), scale / norm, 1)


class Conversion(NamedTuple):
    converted: list[str]
    skipped: list[str]


def convert_to_dss(
    backbone: nn.Module, stages: Sequence[str] = ("*",), **options: Any
) -> Conversion:
    """Make the convolutions in the sub-modules that `stages` names `DSSConv`s, in place.

    Convolutions with a forward pass of their own, such as deformable ones, are skipped. One that
    is a `DSSConv` already takes the `options`, and keeps the others unless its mode changes.
    """
    modules = dict(backbone.named_modules())
    chosen: dict[str, Any] = {}
    for stage in stages:
        inside = {
            name: module
            for name, module in modules.items()
            if (fnmatchcase(name, stage) or fnmatchcase(name, f"{stage}.*"))
            and getattr(getattr(module, "weight", None), "ndim", 0) == 4
        }
        if not inside:
            children = some_of((name for name, _ in backbone.named_children()), 20)
            raise UserError(f"dss.stages: no convolution in '{stage}'. Choose among {children}.")
        chosen |= inside
    result = Conversion([], [])
    for name, module in chosen.items():
        if type(module) in _PLAIN:
            module.__class__ = DSSConv
            module.configure(**options)
        elif isinstance(module, DSSConv):
            own = dict(mode=module.mode, strength=module.strength, scale=module.fixed_scale)
            same_mode = options.get("mode", module.mode) == module.mode
            module.configure(**(own | options if same_mode else options))
        (result.converted if isinstance(module, DSSConv) else result.skipped).append(name)
    return result


def check_dss_is_not_bypassed(model: nn.Module, *, folds_all: bool) -> None:
    """mmengine's `efficient_conv_bn_eval` uses a convolution's weight without calling the layer."""
    for module in model.modules():
        folds = folds_all or getattr(module, "efficient_conv_bn_eval_forward", None)
        if folds and any(isinstance(child, DSSConv) for child in module.children()):
            raise UserError("efficient_conv_bn_eval would silently bypass DSS. Turn it off.")


def fold_scales(state: Mapping[str, Tensor], keep: Container[str] = ()) -> dict[str, Tensor]:
    """The same network's state with plain convolutions, except for the scales in `keep`."""
    plain = {key: value for key, value in state.items() if key in keep or not key.endswith(SCALE)}
    for key in state.keys() - plain.keys():
        name = key.removesuffix(SCALE) + "weight"
        plain[name] = plain[name] * _gain(state[key], _norm(plain[name]))
    return plain
