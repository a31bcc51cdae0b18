"""RoIAlign as one weighted gather of rows from channels-last feature maps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class _Window(NamedTuple):
    """The run of pixels that each output bin reads along one axis."""

    pixels: Tensor  # (rois, bins, longest run)
    weights: Tensor  # (rois, bins, longest run)
    length: Tensor  # (rois,)


def pyramid_roi_align(
    maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    *,
    scales: Sequence[float],
    output_size: tuple[int, int],
    sampling_ratio: int = 0,
    aligned: bool = True,
    bin_offsets: Tensor | None = None,
) -> Tensor:
    """Average-pool each RoI from its own level, exactly as torchvision's `roi_align` would.

    maps: one (N, C, H, W) per level. rois: (R, 5) as image, x1, y1, x2, y2. levels: (R,).
    bin_offsets: (R, 2, *output_size), for deformable pooling: how far each bin moves in x and y,
    as a share of its RoI's width and height.
    Returns (R, C, *output_size), in at least float32: sums of gradients are too coarse in bf16.
    """
    dtype = torch.promote_types(maps[0].dtype, torch.float32)
    channels = maps[0].shape[1]
    rows = [level.permute(0, 2, 3, 1).reshape(-1, channels) for level in maps]
    table = torch.cat(rows).to(dtype)
    if len(rois) == 0:
        return table[:0].reshape(0, channels, *output_size)

    rois = rois.detach().to(dtype)
    height, width = levels.new_tensor([level.shape[2:] for level in maps])[levels].unbind(1)
    level_start = levels.new_tensor([0, *map(len, rows)]).cumsum(0)[levels]
    image_start = level_start + rois[:, 0].long() * height * width
    boxes = rois[:, 1:] * rois.new_tensor(scales)[levels, None] - (0.5 if aligned else 0.0)
    extent = boxes[:, 2:] - boxes[:, :2]
    if not aligned:
        extent = extent.clamp(min=1.0)
    start, bins = boxes[:, :2], output_size
    if bin_offsets is not None:  # Bins no longer share rows and columns: each is a RoI of its own.
        grid = torch.meshgrid(*(torch.arange(n).to(rois) / n for n in bins[::-1]), indexing="xy")
        shifts = (torch.stack(grid) + bin_offsets).flatten(2).mT * extent[:, None]
        start = (start[:, None] + shifts).flatten(0, 1)
        extent, height, width, image_start = (
            values.repeat_interleave(bins[0] * bins[1], 0)
            for values in (extent / extent.new_tensor(bins[::-1]), height, width, image_start)
        )
        bins = (1, 1)
    y = _window(start[:, 1], extent[:, 1], height, bins[0], sampling_ratio)
    x = _window(start[:, 0], extent[:, 0], width, bins[1], sampling_ratio)
    y = y._replace(pixels=image_start[:, None, None] + y.pixels * width[:, None, None])

    pooled = _gather(table, y, x)
    return pooled.view(len(rois), *output_size, channels).permute(0, 3, 1, 2)


def _window(start: Tensor, extent: Tensor, size: Tensor, bins: int, sampling_ratio: int) -> _Window:
    """Sum the bilinear weights of each bin's samples, so that no pixel is read twice."""
    step = (extent / bins)[:, None, None]
    samples = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    sample = torch.arange(max(int(samples.max()), 1), device=start.device)
    exists = sample < samples
    samples = samples.clamp(min=1)
    bin_index = torch.arange(bins, device=start.device)[:, None]
    position = start[:, None, None] + bin_index * step + (sample * exists + 0.5) * step / samples

    last = size[:, None, None] - 1
    share = (exists & (position >= -1) & (position <= last + 1)) / samples
    position = position.clamp(min=0).minimum(last)
    low = position.long()
    high = (low + 1).minimum(last)
    to_high = position - low

    first = low.amin(2, keepdim=True)
    length = (high - first).amax((1, 2)) + 1
    run = torch.arange(int(length.max()), device=start.device)
    weights = position.new_zeros(len(start), bins, len(run))
    weights.scatter_add_(2, low - first, share * (1 - to_high))
    weights.scatter_add_(2, high - first, share * to_high)
    return _Window((first + run).minimum(last), weights, length)


def _gather(table: Tensor, y: _Window, x: _Window) -> Tensor:
    """Pool (R x bins, C). RoIs are grouped by window shape, so a long one pads no other."""
    base = x.pixels.shape[2] + 1
    shapes, order = (y.length * base + x.length).sort(stable=True)
    shapes, counts = shapes.unique_consecutive(return_counts=True)
    bins = y.pixels.shape[1] * x.pixels.shape[1]
    bag_sizes = (y.length * x.length).repeat_interleave(bins)
    ends = bag_sizes.cumsum(0)
    starts = ends - bag_sizes
    indices, weights = ends.new_empty(int(ends[-1])), table.new_empty(int(ends[-1]))
    for shape, group in zip(shapes.tolist(), order.split(counts.tolist()), strict=True):
        tall, wide = divmod(shape, base)
        down = (group, slice(None), None, slice(tall), None)
        across = (group, None, slice(None), None, slice(wide))
        slots = starts[group * bins, None] + torch.arange(bins * tall * wide, device=table.device)
        indices[slots] = (y.pixels[down] + x.pixels[across]).flatten(1)
        weights[slots] = (y.weights[down] * x.weights[across]).flatten(1)
    return embedding_bag(indices, table, starts, mode="sum", per_sample_weights=weights)
