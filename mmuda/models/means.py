"""Means over a padded batch."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from torch import Tensor


def mean_inside_images(scores: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
    """Each image's mean of (N, h, w) scores without the batch's padding, which would otherwise tell
    two domains apart by their image shapes alone."""
    filled = scores.new_tensor([sample.img_shape[:2] for sample in samples])
    filled = filled / scores.new_tensor(samples[0].batch_input_shape)
    rows, columns = (torch.arange(size, device=scores.device) / size for size in scores.shape[1:])
    inside = (rows < filled[:, :1])[:, :, None] & (columns < filled[:, 1:])[:, None, :]
    return (scores * inside).sum((1, 2)) / inside.sum((1, 2))


def mean_or_zero(values: Tensor) -> Tensor:
    """The mean, or 0 for a batch that has no proposals."""
    return values.sum() / max(len(values), 1)
