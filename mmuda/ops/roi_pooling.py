"""RoIAlign (average and max), deformable RoI pooling and RoIPool, each on one feature map."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmuda.ops.autograd import in_full_precision, write_gradients
from mmuda.ops.roi_align import pyramid_roi_align

__all__ = [
    "deform_roi_pool_backward",
    "deform_roi_pool_forward",
    "roi_align_backward",
    "roi_align_forward",
    "roi_pool_backward",
    "roi_pool_forward",
]

_AVERAGE = 1  # mmcv's number for this `pool_mode`. 0 is max.


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, best_y: Tensor, best_x: Tensor, **options: Any
) -> None:
    """In max mode, `best_y` and `best_x` record which of its samples each bin took."""
    if options["pool_mode"] == _AVERAGE:
        output.copy_(_roi_align(features, rois, output.shape[2:], **options))
        return
    for group, samples in _bin_samples(features, rois, output.shape[2:], options):
        largest, index = samples.flatten(4).max(4)
        output[group] = largest.to(output)
        best_y[group] = (index // samples.shape[5]).to(best_y)
        best_x[group] = (index % samples.shape[5]).to(best_x)


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    best_y: Tensor,
    best_x: Tensor,
    grad_input: Tensor,
    **options: Any,
) -> None:
    def pool(features: Tensor) -> Tensor:
        size = grad_output.shape[2:]
        if options["pool_mode"] == _AVERAGE or not len(rois):
            return _roi_align(features, rois, size, **options)
        output = features.new_empty(grad_output.shape)
        for group, samples in _bin_samples(features, rois, size, options):
            index = best_y[group].long() * samples.shape[5] + best_x[group].long()
            output[group] = samples.flatten(4).gather(4, index[..., None])[..., 0]
        return output

    # Given its choice of samples, pooling is linear, so its gradient is the same at any input.
    write_gradients(pool, [grad_input], [grad_input], grad_output)


def deform_roi_pool_forward(
    features: Tensor, rois: Tensor, offset: Tensor, output: Tensor, **options: Any
) -> None:
    pool = partial(_deformable_pool, rois, output.shape[2:], **options)
    output.copy_(in_full_precision(pool, features, offset))


def deform_roi_pool_backward(
    grad_output: Tensor,
    features: Tensor,
    rois: Tensor,
    offset: Tensor,
    *gradients: Tensor,
    **options: Any,
) -> None:
    pool = partial(_deformable_pool, rois, grad_output.shape[2:], **options)
    write_gradients(pool, (features, offset), gradients, grad_output)


def roi_pool_forward(
    features: Tensor, rois: Tensor, output: Tensor, argmax: Tensor, **options: Any
) -> None:
    """torchvision rounds a RoI before it divides it into bins, and mmcv doesn't. So each of
    mmcv's bins goes to torchvision as a RoI of its own. An empty bin has an `argmax` of -1."""
    rois = rois.float()
    first, last = (
        (rois[:, 1:] + rois.new_tensor([0, 0, 1, 1])).mul(options["spatial_scale"]).chunk(2, 1)
    )
    count, channels, rows, columns = output.shape
    grid = torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")
    index = torch.stack(grid, 2).flatten(0, 1).to(rois)
    step = ((last - first) / rois.new_tensor([columns, rows]))[:, None]
    limit = rois.new_tensor([features.shape[3], features.shape[2]])
    start = (index * step + first[:, None]).floor().clamp(min=0)
    end = ((index + 1) * step + first[:, None]).ceil().minimum(limit)
    bins = torch.cat([rois[:, None, :1].expand(-1, len(index), 1), start, end - 1], 2)
    empty = ((end <= start) | (step <= 0)).any(2)[:, None]
    pooled = torch.ops.torchvision.roi_pool(features.float(), bins.flatten(0, 1), 1.0, 1, 1)
    for destination, values, fill in zip((output, argmax), pooled, (0, -1), strict=True):
        values = values.view(count, len(index), channels).mT.masked_fill(empty, fill)
        destination.copy_(values.unflatten(2, (rows, columns)))


def roi_pool_backward(
    grad_output: Tensor, rois: Tensor, argmax: Tensor, grad_input: Tensor, **_options: Any
) -> None:
    _, channels, height, width = grad_input.shape
    planes = rois[:, :1].long() * channels + torch.arange(channels, device=rois.device)
    pixels = planes[..., None, None] * height * width + argmax.clamp(min=0)
    total = grad_input.new_zeros(grad_input.numel(), dtype=torch.float32)
    total.index_add_(0, pixels.flatten(), (grad_output.float() * (argmax >= 0)).flatten())
    grad_input.copy_(total.view(grad_input.shape))


def _roi_align(
    features: Tensor,
    rois: Tensor,
    size: Any,
    *,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = True,
    bin_offsets: Tensor | None = None,
    **_options: Any,
) -> Tensor:
    return pyramid_roi_align(
        [features],
        rois,
        rois.new_zeros(len(rois), dtype=torch.long),
        scales=[spatial_scale],
        output_size=size,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        bin_offsets=bin_offsets,
    )


def _deformable_pool(
    rois: Tensor, size: Any, features: Tensor, offset: Tensor, *, gamma: float, **options: Any
) -> Tensor:
    bin_offsets = gamma * offset if offset.numel() else None
    return _roi_align(features, rois, size, bin_offsets=bin_offsets, **options)


def _bin_samples(
    features: Tensor, rois: Tensor, size: torch.Size, options: dict[str, Any]
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each group of RoIs with the same number of samples per bin: a mask of its RoIs, and their
    bilinear samples as (RoIs, C, bin rows, bin columns, sample rows, sample columns)."""
    corners = rois[:, [2, 1, 4, 3]].float() * options["spatial_scale"]
    counts = ((corners[:, 2:] - corners[:, :2]) / corners.new_tensor(size)).ceil().clamp(min=1)
    if options["sampling_ratio"] > 0:
        counts.fill_(options["sampling_ratio"])
    once: dict[str, Any] = options | dict(sampling_ratio=1)
    for count in counts.unique(dim=0):
        group, (rows, columns) = (counts == count).all(1), count.long().tolist()
        fine = (size[0] * rows, size[1] * columns)
        samples = _roi_align(features, rois[group], fine, **once)
        yield group, samples.unfold(2, rows, rows).unfold(3, columns, columns)
