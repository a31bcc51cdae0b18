"""A labeller stage: it trains a detector of its own, and leaves labels instead of weights."""

from functools import partial
from pathlib import Path
from typing import Any

from mmengine.dataset import pseudo_collate

from mmuda.engine.flips import flips_horizontally
from mmuda.engine.hooks.progress import say
from mmuda.engine.run.data import leaves, read_instead, set_class_count
from mmuda.engine.stage.data_stage import (
    LOAD,
    PACK,
    describe_images,
    order_images,
    read_whole_images,
)
from mmuda.evaluation.rows import as_rows
from mmuda.files import checksum
from mmuda.inference.export import detection_cap, detector_config, detector_sides
from mmuda.models.dinov2 import dinov2_architecture

LABELS_FOLDER = "labels"


def configure_labeller(stage: dict[str, Any], classes: list[str], detector: dict[str, Any]) -> None:
    """Give the stage's own model the run's classes, as many detections as the exported `detector`
    gives, and whole images at `labeller.zoom` times its size."""
    cap, limits = detection_cap(detector["model"]) or 0, stage["model"]["test_cfg"]
    if cap > limits["rcnn"]["max_per_img"]:
        limits["rcnn"]["max_per_img"] = cap
        limits["rpn"].update(nms_pre=3 * cap, max_per_img=3 * cap)
    stage["adapter"].setdefault("flip", flips_horizontally(stage))
    model, settings = stage["model"], stage["labeller"]
    set_class_count(model, len(classes))
    model["neck"]["in_channels"] = dinov2_architecture(model["backbone"]["size"])["embed_dim"]

    sides = [settings["zoom"] * side for side in detector_sides(detector) or (1333, 800)]
    longer = min(max(sides), settings["longest_side"])
    # Attention costs the square of the area, so square images get no more of it than wide ones.
    resize = dict(type="Resize", scale=(round(longer), round(min(*sides, longer * 2 / 3))))
    testing = [LOAD, dict(resize, keep_ratio=True), PACK]
    training = [LOAD, dict(type="LoadAnnotations", with_bbox=True), *testing[1:]]
    read_whole_images(stage, training, testing)
    for leaf in leaves(stage.get("val_dataloader")):
        leaf["pipeline"] = testing
    stage["test_pipeline"] = testing
    stage["detector"] = detector_config(stage | {"val_dataloader": None}, detector["class_groups"])


def teach(stage: dict[str, Any], labeller: dict[str, Any], classes: list[str]) -> None:
    """Make `stage` read its target from the labeller's files."""
    read_instead(
        stage["target_dataloader"]["dataset"],
        type="ModelLabelled",
        data_root=str(Path(labeller["work_dir"], LABELS_FOLDER)),
        classes=classes,
        threshold=stage["model_labels"]["threshold"],
    )
    order_images(labeller, "target", stage)


def write_labels(runner: Any) -> None:
    folder = Path(runner.work_dir, LABELS_FOLDER)
    describe_images(runner, "target", folder, partial(_label, runner.detector))
    done, size = runner.cfg.images_wanted["target"], len(runner.streams["target"].dataset)
    say(f"{runner.cfg.stage} labelled {done} of {size} target images")


def _label(detector: Any, dataset: Any, index: int) -> dict[str, Any]:
    [sample] = detector.test_step(pseudo_collate([dataset[index]]))
    height, width = sample.ori_shape
    return dict(
        path=sample.img_path,
        checksum=checksum(sample.img_path),
        width=width,
        height=height,
        found=[
            [*(round(x, 2) for x in box), round(score, 4), int(label)]
            for *box, score, label in as_rows(sample.pred_instances).tolist()
        ],
    )
