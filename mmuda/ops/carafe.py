"""CARAFE (Wang et al., ICCV 2019): upsampling with a kernel predicted for each output pixel."""

from functools import partial
from itertools import product
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from mmuda.ops.autograd import in_full_precision, write_gradients

__all__ = ["carafe_backward", "carafe_forward"]


def carafe_forward(
    features: Tensor, kernels: Tensor, saved_features: Tensor, *buffers: Tensor, **sizes: Any
) -> None:
    *_scratch, output = buffers
    saved_features.copy_(features)  # mmcv gives the backward pass this buffer, not the features.
    output.copy_(in_full_precision(partial(_reassemble, **sizes), features, kernels))


def carafe_backward(
    grad_output: Tensor, features: Tensor, kernels: Tensor, *buffers: Tensor, **sizes: Any
) -> None:
    write_gradients(partial(_reassemble, **sizes), (features, kernels), buffers[-2:], grad_output)


def _reassemble(
    features: Tensor, kernels: Tensor, *, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """features: (N, C, H, W). kernels: (N, groups * kernel_size², scale * H, scale * W)."""
    images, channels, height, width = features.shape
    padded = pad(features, [kernel_size // 2] * 4).unflatten(1, (group_size, -1))
    weights = kernels.reshape(images, group_size, -1, 1, height, scale_factor, width, scale_factor)
    # One kernel position at a time: unfolding would hold kernel_size² copies of the features.
    output = features.new_zeros(())
    for at, (y, x) in enumerate(product(range(kernel_size), repeat=2)):
        output = output + padded[..., y : y + height, None, x : x + width, None] * weights[:, :, at]
    return output.reshape(images, channels, *kernels.shape[2:])
