"""A linear layer that runs in oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn


class OneDNNLinear(nn.Linear):
    """On a CPU, torch gives float32 products to MKL, which keeps its widest instructions for one
    maker's processors. oneDNN, which runs the convolutions, uses them on any."""

    def forward(self, input: Tensor) -> Tensor:
        plain = (
            input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if not (plain and input.ndim == 2 and len(input) >= 64 and _AVAILABLE):
            return super().forward(input)
        output = _Product.apply(input, self.weight)
        return output if self.bias is None else output + self.bias


_AVAILABLE = torch.backends.mkldnn.is_available()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _times_transpose(input, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (input, weight), (for_input, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _times_transpose(gradient, weight.T) if for_input else None,
            _times_transpose(gradient.T, input.T) if for_weight else None,
        )


def _times_transpose(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
