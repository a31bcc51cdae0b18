"""The functions of `mmcv._ext`, with its signatures: results are written into given tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from torch import Tensor

from mmuda.errors import UserError
from mmuda.ops.roi_align import pyramid_roi_align

__all__ = [
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms",
    "roi_align_backward",
    "roi_align_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any
) -> None:
    output.copy_(_roi_align(features, rois, **options))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    # Pooling is linear, so its gradient is the same at any input.
    _write_gradients(
        lambda zeros: _roi_align(zeros, rois, **options), [grad_input], [grad_input], grad_output
    )


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    _write_gradients(
        lambda leaf: _focal_loss(leaf, labels, weight, gamma, alpha).sum(), [logits], [grad_input]
    )


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, _starts: Tensor, at: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """Deformable DETR and DINO call this on a GPU; on a CPU they use mmcv's own function."""
    return multi_scale_deformable_attn_pytorch(value, shapes, at, weights)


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
    _write_gradients(
        lambda value, at, weights: multi_scale_deformable_attn_pytorch(value, shapes, at, weights),
        (value, at, weights),
        grad_inputs,
        grad_output,
    )


def _roi_align(
    features: Tensor,
    rois: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Tensor:
    if pool_mode == 0:
        raise UserError("RoIAlign with pool_mode='max' needs compiled mmcv. Use 'avg'.")
    return pyramid_roi_align(
        [features],
        rois,
        rois.new_zeros(len(rois), dtype=torch.long),
        scales=[spatial_scale],
        output_size=(aligned_height, aligned_width),
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """The label one past the last class is the background."""
    one_hot = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), one_hot.float(), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def _write_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    into: Sequence[Tensor],
    grad_output: Tensor | None = None,
) -> None:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        gradients = torch.autograd.grad(function(*leaves), leaves, grad_output)
    for destination, gradient in zip(into, gradients, strict=True):
        destination.copy_(gradient)
