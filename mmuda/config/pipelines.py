"""The test pipeline of a config that has only a training pipeline."""

import math
from collections.abc import Iterator
from typing import Any

from mmuda.config.files import Settings, short_type

_RESIZES = ("Resize", "FixScaleResize", "FixShapeResize", "ResizeShortestEdge")
_RANDOM_RESIZES = ("RandomResize", "RandomChoiceResize")
_MOSAICS = ("Mosaic", "CachedMosaic")
_KEPT = ("Normalize", "Pad")


def unaugmented(dataset: Any) -> list[Settings] | None:
    """The loader, the resize at its nominal scale, and the padding of a training data set."""
    steps = list(_flat(_pipeline_of(dataset)))
    if not steps:
        return None
    resize = None
    for step in steps:
        if short_type(step) in _MOSAICS:  # A later resize is that of four images together.
            resize = dict(type="Resize", scale=step.get("img_scale", (640, 640)), keep_ratio=True)
            break
        if short_type(step) in _RESIZES:
            resize = step
        elif short_type(step) in _RANDOM_RESIZES:
            resize = _at_nominal_scale(step)
    kept = [step for step in steps if short_type(step) in _KEPT]
    # Boxes are mapped back by `scale_factor`, which only a resize sets.
    resize = resize or dict(type="Resize", scale_factor=1.0, keep_ratio=True)
    return [steps[0], resize, *kept, dict(type="PackDetInputs")]


def _pipeline_of(dataset: Any) -> list[Settings]:
    """A wrapper's steps follow those of the first data set inside it."""
    if not dataset:
        return []
    inner = dataset.get("dataset") or next(iter(dataset.get("datasets", ())), None)
    return [*_pipeline_of(inner), *dataset.get("pipeline", ())]


def _flat(steps: Any) -> Iterator[Settings]:
    """Of a random choice between lists of steps, the first."""
    for step in steps if isinstance(steps, list | tuple) else [steps]:
        if short_type(step) == "RandomChoice":
            yield from _flat(step["transforms"][0])
        else:
            yield step


def _at_nominal_scale(step: Settings) -> Settings:
    """mmdet's configs test at the largest scale of a list, or at the one that ratios multiply."""
    scale = step.get("scales") or step["scale"]
    if "scales" in step or not isinstance(scale[0], int):
        scale = max(scale, key=lambda size: size if isinstance(size, int) else math.prod(size))
    random = ("type", "scales", "ratio_range", "resize_type")
    options = {key: value for key, value in step.items() if key not in random}
    return dict(type=step.get("resize_type", "Resize")) | options | dict(scale=scale)
