"""A linear layer that runs in oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn


class OneDNNLinear(nn.Linear):
    """On a CPU, torch gives float32 products to MKL, which uses its widest instructions only on
    Intel's processors. oneDNN, which runs the convolutions, uses them on any processor."""

    def forward(self, input: Tensor) -> Tensor:
        in_float32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        large = input.ndim == 2 and len(input) >= 64
        if not (input.is_cpu and in_float32 and large and torch.backends.mkldnn.is_available()):
            return super().forward(input)
        output: Tensor = _Product.apply(input, self.weight)
        return output if self.bias is None else output + self.bias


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
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product
