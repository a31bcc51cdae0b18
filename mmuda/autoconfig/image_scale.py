"""Read and change the size to which a config resizes images."""

import math
from typing import Any

import numpy as np

from mmuda.config import Settings, short_type, walk

# The arguments in which mmdet's transforms and batch augmentations take sizes in pixels.
_SIZE_KEYS = ("border", "crop_size", "img_scale", "random_size_range", "scale", "scales", "size")
_STRIDE = 32


def longer_side(pipeline: list[Settings]) -> int | None:
    """The longer side to which the pipeline resizes images, or None if it doesn't."""
    step = _resize_step(pipeline)
    return int(np.max(step["scale"])) if step else None


def resize_factors(pipeline: list[Settings], shapes: np.ndarray) -> np.ndarray:
    """(N, 2): how the pipeline scales images of these widths and heights, (N, 2), on each axis."""
    step = _resize_step(pipeline)
    if step is None:
        return np.ones_like(shapes, dtype=float)
    scale = np.broadcast_to(step["scale"], 2)
    if not step.get("keep_ratio"):
        return np.asarray(scale / shapes)
    factor = np.minimum(scale.max() / shapes.max(axis=1), scale.min() / shapes.min(axis=1))
    return np.stack([factor, factor], axis=1)


def rescale(cfg: Settings, factor: float) -> None:
    """Multiply the image size by `factor`, in training and in testing."""
    _rescale_training(cfg, factor)
    _rescale_steps(cfg["test_pipeline"], factor)


def use_test_pipeline(cfg: Settings, pipeline: list[Settings]) -> None:
    """Replace the test pipeline, and change the training image size in proportion."""
    old_side, new_side = longer_side(cfg["test_pipeline"]), longer_side(pipeline)
    cfg["test_pipeline"] = pipeline
    if old_side and new_side:
        _rescale_training(cfg, new_side / old_side)


def _resize_step(pipeline: list[Settings]) -> Settings | None:
    steps = (step for step in pipeline if short_type(step) in ("Resize", "FixScaleResize"))
    return next((step for step in steps if step.get("scale")), None)


def _rescale_training(cfg: Settings, factor: float) -> None:
    if factor == 1:
        return
    pipelines = [node.get("pipeline") for node in walk(cfg["train_dataloader"]["dataset"])]
    batch_augments = (cfg["model"].get("data_preprocessor") or {}).get("batch_augments")
    for steps in filter(None, [cfg["train_pipeline"], *pipelines, batch_augments]):
        _rescale_steps(steps, factor)


def _rescale_steps(steps: list[Settings], factor: float) -> None:
    # Without a Pad step, a crop is there to save time, so it grows by the square root of `factor`.
    padded = any(short_type(step) == "Pad" for step in steps)
    crops = [step for step in steps if short_type(step) == "RandomCrop" and not padded]
    for node in walk(steps):
        by = math.sqrt(factor) if factor > 1 and any(node is crop for crop in crops) else factor
        node.update({key: _scaled(node[key], by) for key in _SIZE_KEYS if key in node})


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(_scaled(side, factor) for side in size)
    if not isinstance(size, int) or abs(size) < _STRIDE:  # It is a ratio or a count, not pixels.
        return size
    step = _STRIDE if size % _STRIDE == 0 else 1  # Many necks need a multiple of their stride.
    return int(math.copysign(max(round(abs(size) * factor / step), 1) * step, size))
