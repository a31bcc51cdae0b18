"""Make a run's stages and its export read images in the same way.

A detector's config records `stretch_contrast`. Releases up to 0.3.0 never stretched, and recorded
nothing, so a detector without the key keeps the pixels that it was trained on.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS

from mmuda.checkpoint.files import read_checkpoint
from mmuda.config.files import Settings, plain, short_type, walk
from mmuda.datasets.loading import BACKENDS, LOADER
from mmuda.datasets.memory import remembered
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.engine.run.data import leaves
from mmuda.errors import UserError
lazy from mmuda.config.untrusted import parse_literals

STRETCH_CONTRAST = "stretch_contrast"
# The key of a detector's config that names some of the images which stock mmdet would misread.
UNUSUAL_IMAGES = "unusual_images"


def was_stretched(detector: Any) -> bool:
    return detector.get(STRETCH_CONTRAST) is True


def stretches_contrast(cfg: Settings) -> bool:
    """True, unless the config says otherwise or it continues from a detector trained without."""
    if STRETCH_CONTRAST in cfg:
        return bool(cfg[STRETCH_CONTRAST])
    if cfg.get("resume") and (resumed := _detector_of_run(Path(cfg["work_dir"]))):
        return was_stretched(resumed)
    start = stored_detector(Path(cfg.get("weights") or cfg.get("load_from") or ""))
    return was_stretched(start) or not start.get(UNUSUAL_IMAGES)


def with_backend(pipeline: Any, stretch_contrast: bool) -> list[Settings]:
    """A copy of the pipeline whose loader names `read_pixels`."""
    pipeline = plain(pipeline)
    for step in _loaders(pipeline):
        if step.get("color_type", "color").startswith("color"):
            step.update(type=LOADER, imdecode_backend=BACKENDS[stretch_contrast])
    return pipeline


def without_backend(pipeline: Any) -> list[Settings]:
    """A copy of the pipeline with the stock loader, under the name that mmdet's tools look for."""
    pipeline = plain(pipeline)
    for step in _loaders(pipeline):
        step["type"] = LOADER
        step.pop("ignore_empty", None)
        if step.get("imdecode_backend") in BACKENDS.values():
            del step["imdecode_backend"]
    return pipeline


def exported_pipeline(detector: Any) -> list[Settings]:
    """The steps with which mmuda prepares an image for an exported detector."""
    return with_backend(detector["test_dataloader"]["dataset"]["pipeline"], was_stretched(detector))


def read_as(stage: Settings, detector: Settings) -> None:
    """Make all data sets of a stage give the pixels that `detector` is for."""
    stretch = was_stretched(detector)
    loaders = [stage[key] for key in stage if key.endswith("_dataloader") or key == "guard"]
    for dataset in leaves(loaders):
        kind = DATASETS.get(dataset["type"])
        if isinstance(kind, type) and issubclass(kind, ImageFolder):
            needs_backend = not stretch  # Our data sets stretch by default.
        else:
            needs_backend = stretch and UNUSUAL_IMAGES in detector
            if "pipeline" in dataset and not dataset.get("test_mode"):
                dataset["pipeline"] = plain(dataset["pipeline"])
                for step in _loaders(dataset["pipeline"]):  # Survive a deleted image.
                    step.update(type=LOADER, ignore_empty=True)
        if needs_backend and "pipeline" in dataset:
            dataset["pipeline"] = with_backend(dataset["pipeline"], stretch)


def _loaders(pipeline: Any) -> list[Settings]:
    return [step for step in walk(pipeline) if short_type(step) == LOADER]


@remembered
def _detector_of_run(folder: Path) -> Settings:
    checkpoints = sorted([*folder.glob("*.pth"), *folder.glob("*/*.pth")])
    return next(filter(None, map(stored_detector, checkpoints)), {})


@remembered
def stored_detector(checkpoint: Path) -> Settings:
    """The config of the detector in one of our checkpoints or exports, and otherwise nothing."""
    detector = None
    if checkpoint.is_file() and (beside := checkpoint.with_suffix(".py")).is_file():
        detector = parse_literals(beside.read_text(errors="replace"))
    elif checkpoint.is_file():
        with suppress(UserError):  # Whatever loads the weights will report it.
            detector = read_checkpoint(checkpoint)["meta"].get("detector")
    return detector if isinstance(detector, dict) else {}
