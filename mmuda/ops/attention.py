"""Multi-scale deformable attention. mmcv calls these on a GPU, and its own function on a CPU."""

from functools import partial

from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from torch import Tensor

from mmuda.ops.autograd import in_full_precision, write_gradients

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, _starts: Tensor, at: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return in_full_precision(partial(_attend, shapes), value, at, weights).to(value.dtype)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    _starts: Tensor,
    at: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *grad_inputs: Tensor,
    im2col_step: int,
) -> None:
    write_gradients(partial(_attend, shapes), (value, at, weights), grad_inputs, grad_output)


def _attend(shapes: Tensor, value: Tensor, at: Tensor, weights: Tensor) -> Tensor:
    output: Tensor = multi_scale_deformable_attn_pytorch(value, shapes, at, weights)
    return output
