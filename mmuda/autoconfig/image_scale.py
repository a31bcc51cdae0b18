"""The size at which a config shows its images to the detector."""

import math
from typing import Any

import numpy as np

from mmuda.config import Settings, short_type, walk

# The arguments in which mmdet's transforms and batch augmentations take sizes in pixels.
_SIZE_KEYS = ("border", "crop_size", "img_scale", "random_size_range", "scale", "scales", "size")
_STRIDE = 32


def resize_step(pipeline: list[Settings]) -> Settings | None:
    steps = (step for step in pipeline if short_type(step) in ("Resize", "FixScaleResize"))
    return next((step for step in steps if step.get("scale")), None)


def longer_side(pipeline: list[Settings]) -> int | None:
    step = resize_step(pipeline)
    return int(np.max(step["scale"])) if step else None


def zoom_of(pipeline: list[Settings], sizes: np.ndarray) -> np.ndarray:
    """How the pipeline stretches the width and the height of images of `sizes`; both (N, 2)."""
    step = resize_step(pipeline)
    if step is None:
        return np.ones_like(sizes, dtype=float)
    scale = np.broadcast_to(step["scale"], 2)
    if not step.get("keep_ratio"):
        return scale / sizes
    zoom = np.minimum(scale.max() / sizes.max(axis=1), scale.min() / sizes.min(axis=1))
    return np.stack([zoom, zoom], axis=1)


def rescale(settings: Settings, factor: float) -> None:
    """Show the detector every image `factor` times as large, in training and in testing."""
    _rescale_training(settings, factor)
    _rescale_steps(settings["test_pipeline"], factor)


def use_test_pipeline(settings: Settings, pipeline: list[Settings]) -> None:
    """Test with other steps, and train at their scale."""
    was, now = longer_side(settings["test_pipeline"]), longer_side(pipeline)
    settings["test_pipeline"] = pipeline
    if was and now:
        _rescale_training(settings, now / was)


def _rescale_training(settings: Settings, factor: float) -> None:
    if factor == 1:
        return
    datasets = [
        node for node in walk(settings["train_dataloader"]["dataset"]) if "pipeline" in node
    ]
    for pipeline in (settings["train_pipeline"], *(node["pipeline"] for node in datasets)):
        _rescale_steps(pipeline, factor)
    preprocessor = settings["model"].get("data_preprocessor") or {}
    _rescale_steps(preprocessor.get("batch_augments") or [], factor)


def _rescale_steps(steps: list[Settings], factor: float) -> None:
    # A crop that nothing pads is there to save time, so its area grows only as the side does.
    padded = any(short_type(step) == "Pad" for step in steps)
    cheap = [step for step in steps if short_type(step) == "RandomCrop" and not padded]
    for node in walk(steps):
        by = math.sqrt(factor) if factor > 1 and any(node is step for step in cheap) else factor
        node.update({key: _scaled(node[key], by) for key in _SIZE_KEYS if key in node})


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(_scaled(side, factor) for side in size)
    if not isinstance(size, int) or abs(size) < _STRIDE:  # a ratio, or no size at all
        return size
    step = _STRIDE if size % _STRIDE == 0 else 1  # Many necks need a multiple of their stride.
    return int(math.copysign(max(round(abs(size) * factor / step), 1) * step, size))
