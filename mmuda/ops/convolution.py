"""Deformable convolution (DCN), its modulated form (DCNv2), and masked convolution."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import deform_conv2d

from mmuda.ops.autograd import in_full_precision, write_gradients

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "masked_col2im_forward",
    "masked_im2col_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]


def deform_conv_forward(
    features: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: int
) -> None:
    output.copy_(in_full_precision(_deformable(options), features, offset, weight))


def deform_conv_backward_input(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_features: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    scratch: Tensor,
    **options: int,
) -> None:
    # torchvision computes all three gradients at once. Keep the weight's, which mmcv asks for next.
    into = (grad_features, grad_offset, scratch.resize_(weight.shape))
    write_gradients(_deformable(options), (features, offset, weight), into, grad_output)


def deform_conv_backward_parameters(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    scratch: Tensor,
    _ones: Tensor,
    **options: int,
) -> None:
    if scratch.numel():
        grad_weight.copy_(scratch)
        scratch.resize_(0)
    else:  # Only the weight needs a gradient. The op is linear in it, so any weight gives the same.
        convolve = partial(_deformable(options), features.float(), offset.float())
        write_gradients(convolve, [grad_weight], [grad_weight], grad_output)


def modulated_deform_conv_forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    _columns: Tensor,
    **options: int,
) -> None:
    convolve = partial(_modulated, output.shape[2:], options)
    output.copy_(in_full_precision(convolve, features, weight, bias, offset, mask))


def modulated_deform_conv_backward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    _columns: Tensor,
    *gradients: Tensor,
    **options: int,
) -> None:
    *into, grad_output = gradients
    convolve = partial(_modulated, grad_output.shape[2:], options)
    write_gradients(convolve, (features, weight, bias, offset, mask), into, grad_output)


def masked_im2col_forward(
    features: Tensor,
    y: Tensor,
    x: Tensor,
    columns: Tensor,
    *,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    """Write the patch around each pixel (y, x) of one image into a column of its own."""
    padded = pad(features[0], (pad_w, pad_w, pad_h, pad_h))
    patches = padded.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)[:, y, x]
    columns.copy_(patches.permute(0, 2, 3, 1).flatten(0, 2))


def masked_col2im_forward(
    columns: Tensor, y: Tensor, x: Tensor, output: Tensor, **_sizes: int
) -> None:
    output[0][:, y, x] = columns.to(output.dtype)


def _deformable(options: dict[str, int]) -> Callable[..., Tensor]:
    return partial(
        deform_conv2d,
        stride=(options["dH"], options["dW"]),
        padding=(options["padH"], options["padW"]),
        dilation=(options["dilationH"], options["dilationW"]),
    )


def _modulated(
    output_size: torch.Size,
    options: dict[str, int],
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    offset: Tensor,
    mask: Tensor,
) -> Tensor:
    output: Tensor = deform_conv2d(
        features,
        _read_as(offset, output_size),
        weight,
        bias if options["with_bias"] else None,
        stride=(options["stride_h"], options["stride_w"]),
        padding=(options["pad_h"], options["pad_w"]),
        dilation=(options["dilation_h"], options["dilation_w"]),
        mask=_read_as(mask, output_size),
    )
    return output


def _read_as(maps: Tensor, size: torch.Size) -> Tensor:
    """DyHead passes offsets and masks that are larger than the output. mmcv's kernel then reads
    the start of each image's memory, and DyHead's published weights were trained that way."""
    return maps.flatten(1)[:, : maps.shape[1] * size.numel()].reshape(len(maps), -1, *size)
