"""Derive the forward and backward functions that mmcv expects from one differentiable function."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def in_full_precision(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Call `function` in at least float32: bf16 can't tell neighbouring pixels past 256 apart."""
    with torch.autocast(inputs[0].device.type, enabled=False):
        return function(*(x.to(torch.promote_types(x.dtype, torch.float32)) for x in inputs))


def write_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    into: Sequence[Tensor],
    grad_output: Tensor | None = None,
) -> None:
    """Copy the gradient of `function` with respect to each of `inputs` into its own tensor."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = in_full_precision(function, *leaves)
        gradients = torch.autograd.grad(output, leaves, grad_output, materialize_grads=True)
    for destination, gradient in zip(into, gradients, strict=True):
        destination.copy_(gradient)
