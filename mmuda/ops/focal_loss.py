"""Sigmoid focal loss. mmdet calls these on a GPU, and its own function on a CPU."""

import torch
import torchvision
from torch import Tensor

from mmuda.ops.autograd import write_gradients

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    write_gradients(
        lambda leaf: _focal_loss(leaf, labels, weight, gamma, alpha).sum(), [logits], [grad_input]
    )


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """The label one past the last class is the background."""
    one_hot = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss: Tensor = torchvision.ops.sigmoid_focal_loss(logits.float(), one_hot.float(), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss
