"""Derive a config's test pipeline, and choose the image decoder of a pipeline."""

import math
from collections.abc import Iterator
from typing import Any

from mmuda.config.data import dataset_chain
from mmuda.config.tree import Settings, plain, short_type, walk
from mmuda.errors import UserError

LOADER = "LoadImageFromFile"
# The `imdecode_backend` that makes the loader use `read_pixels`, for each `stretch_contrast`.
BACKENDS = {True: "mmuda", False: "mmuda_unstretched"}
_RESIZES = ("Resize", "FixScaleResize", "FixShapeResize", "ResizeShortestEdge")
_RANDOM_RESIZES = ("RandomResize", "RandomChoiceResize")
_MOSAICS = ("Mosaic", "CachedMosaic")


def inference_pipeline(cfg: Settings) -> list[Settings]:
    """A copy of the config's test pipeline, without labels and with mmdet's own image loader."""
    nodes = walk([cfg.get("test_dataloader"), cfg.get("val_dataloader")])
    steps = next((node["pipeline"] for node in nodes if "pipeline" in node), None)
    steps = cfg.get("test_pipeline") if steps is None else steps
    steps = plain(_unaugmented(cfg) if steps is None else steps)
    for step in image_loaders(steps):
        step["type"] = LOADER  # mmdet's tools look for exactly this name.
        step.pop("ignore_empty", None)
        if step.get("imdecode_backend") in BACKENDS.values():
            del step["imdecode_backend"]
    return [step for step in steps if short_type(step) != "LoadAnnotations"]


def with_our_decoder(pipeline: list[Settings], stretch_contrast: bool) -> list[Settings]:
    """A copy of the pipeline that decodes colour images with `read_pixels`."""
    copy: list[Settings] = plain(pipeline)
    for step in image_loaders(copy):
        if step.get("color_type", "color").startswith("color"):
            step.update(type=LOADER, imdecode_backend=BACKENDS[stretch_contrast])
    return copy


def image_loaders(pipeline: list[Settings]) -> list[Settings]:
    return [step for step in walk(pipeline) if short_type(step) == LOADER]


def _unaugmented(cfg: Settings) -> list[Settings]:
    """A test pipeline made from the training one: its loader, a fixed resize, and its padding."""
    chain = dataset_chain((cfg.get("train_dataloader") or {}).get("dataset"))
    steps = [step for dataset in reversed(chain) for step in _flat(dataset.get("pipeline", ()))]
    if not steps:
        raise UserError("The config doesn't say how to read images for testing. Set test_pipeline.")
    resize = None
    for step in steps:
        if short_type(step) in _MOSAICS:  # Any later resize applies to the whole mosaic.
            resize = dict(type="Resize", scale=step.get("img_scale", (640, 640)), keep_ratio=True)
            break
        if short_type(step) in _RESIZES:
            resize = step
        elif short_type(step) in _RANDOM_RESIZES:
            resize = _at_nominal_scale(step)
    kept = [step for step in steps if short_type(step) in ("Normalize", "Pad")]
    # Boxes are mapped back by `scale_factor`, which only a resize sets.
    resize = resize or dict(type="Resize", scale_factor=1.0, keep_ratio=True)
    return [steps[0], resize, *kept, dict(type="PackDetInputs")]


def _flat(steps: Any) -> Iterator[Settings]:
    """The steps, with each `RandomChoice` replaced by its first alternative."""
    for step in steps if isinstance(steps, list | tuple) else [steps]:
        if short_type(step) == "RandomChoice":
            yield from _flat(step["transforms"][0])
        else:
            yield step


def _at_nominal_scale(step: Settings) -> Settings:
    """A fixed resize in place of a random one: at its largest scale, as mmdet's configs test."""
    scale = step.get("scales") or step["scale"]
    if "scales" in step or not isinstance(scale[0], int):
        scale = max(scale, key=lambda size: size if isinstance(size, int) else math.prod(size))
    random = ("type", "scales", "ratio_range", "resize_type")
    options = {key: value for key, value in step.items() if key not in random}
    return dict(type=step.get("resize_type", "Resize")) | options | dict(scale=scale)
