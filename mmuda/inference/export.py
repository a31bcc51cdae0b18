"""The plain mmdet detector that a run leaves behind."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS

from mmuda.checkpoint.files import Checkpoint, write_checkpoint
from mmuda.checkpoint.weights import without_pretrained
from mmuda.config.files import Settings, plain, short_type, walk, write_config
from mmuda.config.pipelines import unaugmented
from mmuda.datasets.loading import LOADER, LoadPixels
from mmuda.engine.hooks.progress import say
from mmuda.engine.run.image_reading import (
    STRETCH_CONTRAST,
    UNUSUAL_IMAGES,
    exported_pipeline,
    stretches_contrast,
    was_stretched,
    without_backend,
)
from mmuda.engine.unusual_images import unusual_images
from mmuda.errors import UserError, some_of
from mmuda.models.dss import fold_scales

CONFIG_FILE, WEIGHTS_FILE = "detector.py", "detector.pth"
LOADER_ADVICE = """\
mmdet's own loader reads some of this run's images differently from how training saw them, so
this detector loads image files with mmuda. Where mmuda is not installed, a path is an error:
pass 8-bit BGR arrays, as mmuda.datasets.pixels.read_pixels(path, stretch_contrast=...) gives
them with the stretch_contrast of detector.py."""
_STOCK = ("mmcv", "mmdet", "mmengine", "torch")


def detector_config(cfg: dict[str, Any], class_groups: Sequence[Any]) -> dict[str, Any]:
    """A flat config for the detector of a stage's config, with nothing of its training."""
    classes = tuple(name for name, _ in class_groups)
    dataset = dict(
        type="CocoDataset",
        metainfo=dict(classes=classes, palette=palette(len(classes))),
        ann_file="",
        data_prefix=dict(img=""),
        test_mode=True,
        pipeline=inference_pipeline(cfg),
    )
    sampler = dict(type="DefaultSampler", shuffle=False)
    exported = plain(
        dict(
            default_scope="mmdet",
            class_groups=class_groups,
            model=cfg["model"],
            test_dataloader=dict(batch_size=1, sampler=sampler, dataset=dataset),
            test_evaluator=dict(type="CocoMetric", metric="bbox"),
            test_cfg=dict(type="TestLoop"),
        )
    )
    without_pretrained(exported["model"])
    for node in walk(exported):
        node.pop("_scope_", None)
        if (node.get("conv_cfg") or {}).get("type") == "DSSConv":
            del node["conv_cfg"]
    stretch = exported[STRETCH_CONTRAST] = stretches_contrast(cfg)
    if unusual := cfg.get(UNUSUAL_IMAGES) or unusual_images(cfg, stretch):
        exported[UNUSUAL_IMAGES] = list(unusual)
    if modules := _own_modules(exported):
        exported["custom_imports"] = dict(imports=modules)
    return exported


def _own_modules(config: dict[str, Any]) -> list[str]:
    """What must be imported for the types that stock mmdet lacks, be they ours or the user's."""
    names = {node["type"] for node in walk(config) if isinstance(node.get("type"), str)}
    names.discard(LOADER)  # Ours only extends the stock one.
    found = (registry.get(name) for name in names for registry in (MODELS, TASK_UTILS, TRANSFORMS))
    modules = {kind.__module__ for kind in found if kind}
    return sorted(module for module in modules if module.partition(".")[0] not in _STOCK)


def export_detector(checkpoint: Checkpoint, folder: Path) -> None:
    config = _for_mmdets_tools(checkpoint["meta"]["detector"])
    metainfo = config["test_dataloader"]["dataset"]["metainfo"]
    state = {
        key: value.contiguous() for key, value in fold_scales(checkpoint["state_dict"]).items()
    }
    write_checkpoint(
        folder / WEIGHTS_FILE, dict(state_dict=state, meta=dict(dataset_meta=metainfo))
    )
    unusual = config.get(UNUSUAL_IMAGES)
    write_config(folder / CONFIG_FILE, config, comment=LOADER_ADVICE if unusual else "")
    if unusual:
        say(f"Note, for images such as {some_of(unusual)}:\n{LOADER_ADVICE}")


def _for_mmdets_tools(detector: Settings) -> Settings:
    """A checkpoint's detector, with the keys that `DetInferencer` and MMDeploy read."""
    config = plain(detector) | {STRETCH_CONTRAST: was_stretched(detector)}
    dataset = config["test_dataloader"]["dataset"]
    dataset["pipeline"] = without_backend(dataset["pipeline"])
    if config.get(UNUSUAL_IMAGES):
        dataset["pipeline"] = exported_pipeline(config)
        needed = config.get("custom_imports", {}).get("imports", [])
        config["custom_imports"] = dict(
            imports=[*needed, LoadPixels.__module__], allow_failed_imports=not needed
        )
    return config | dict(
        test_pipeline=dataset["pipeline"],
        visualizer=dict(type="DetLocalVisualizer", name="visualizer"),
        default_hooks={},
    )


def detector_sides(detector: dict[str, Any]) -> list[int] | None:
    """The size to which the exported `detector` resizes its images, if it does."""
    steps = walk(detector["test_dataloader"]["dataset"]["pipeline"])
    scale = next((step["scale"] for step in steps if step.get("scale")), None)
    return [scale] if isinstance(scale, int) else scale and list(scale)


def detection_cap(model: dict[str, Any]) -> int | None:
    nodes = (model, *walk(model.get("test_cfg")))
    limits = (node.get(key) for node in nodes for key in ("max_per_img", "num_queries"))
    return min((limit for limit in limits if limit and limit > 0), default=None)


def palette(size: int) -> list[tuple[int, ...]]:
    """Bright colours whose hues, a golden angle apart, stay distinct for any number of classes."""
    colours = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 1) for index in range(size))
    return [tuple(round(255 * channel) for channel in colour) for colour in colours]


def inference_pipeline(cfg: dict[str, Any]) -> list[Any]:
    """How the config prepares an image that has no labels."""
    nodes = walk([cfg.get("test_dataloader"), cfg.get("val_dataloader")])
    steps = next((node["pipeline"] for node in nodes if "pipeline" in node), None)
    steps = cfg.get("test_pipeline") if steps is None else steps
    if steps is None:
        steps = unaugmented(plain(cfg.get("train_dataloader") or {}).get("dataset"))
    if steps is None:
        raise UserError("The config doesn't say how to read images for testing. Set test_pipeline.")
    return [step for step in without_backend(steps) if short_type(step) != "LoadAnnotations"]
