"""Find a backbone's maps by stride, and average over their unpadded parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

_PROBE_SIZE = 256


class Tap(NamedTuple):
    level: int
    channels: int


def tap_at_stride(backbone: nn.Module, stride: int) -> Tap:
    """The backbone's output whose stride is nearest to `stride`. Call it in eval mode."""
    with torch.no_grad():
        maps = backbone(next(backbone.parameters()).new_zeros(1, 3, *[_PROBE_SIZE] * 2))
    misses = [abs(math.log(_PROBE_SIZE / level.shape[-1] / stride)) for level in maps]
    level = misses.index(min(misses))
    return Tap(level, maps[level].shape[1])


def mean_inside_images(scores: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
    """The mean of (N, h, w) patch scores without the batch's padding, which would otherwise tell
    two domains apart by their image shapes alone."""
    filled = scores.new_tensor([sample.img_shape[:2] for sample in samples])
    filled = filled / scores.new_tensor(samples[0].batch_input_shape)
    rows, columns = (torch.arange(size, device=scores.device) / size for size in scores.shape[1:])
    inside = (rows < filled[:, :1])[:, :, None] & (columns < filled[:, 1:])[:, None, :]
    return (scores * inside).sum() / inside.sum()
