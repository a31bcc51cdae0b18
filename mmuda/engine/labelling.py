"""A labeller stage: it trains a detector of its own, and leaves labels instead of weights."""

import random
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS
from tqdm import tqdm

from mmuda.compat.distributed import wait_for_all
from mmuda.engine.config_io import plain, walk
from mmuda.engine.console import say
from mmuda.engine.export import detection_cap
from mmuda.engine.plan import batches_per_update
from mmuda.engine.run_data import leaves, target_leaf
from mmuda.files import write_json
from mmuda.models.dinov2 import dinov2_architecture

LABELS_FOLDER = "labels"
_IMAGES_PER_FILE = 32


def configure_labeller(stage: dict[str, Any], classes: list[str], detector: dict[str, Any]) -> None:
    """Give the stage's own model the run's classes, as many detections as the exported `detector`
    gives, and whole images at `labeller.zoom` times its size."""
    test_pipeline = detector["test_dataloader"]["dataset"]["pipeline"]
    cap, limits = detection_cap(detector["model"]) or 0, stage["model"]["test_cfg"]
    if cap > limits["rcnn"]["max_per_img"]:
        limits["rcnn"]["max_per_img"] = cap
        limits["rpn"].update(nms_pre=3 * cap, max_per_img=3 * cap)
    model, settings = stage["model"], stage["labeller"]
    for node in walk(model["roi_head"]):
        if "num_classes" in node:
            node["num_classes"] = len(classes)
    model["neck"]["in_channels"] = dinov2_architecture(model["backbone"]["size"])["embed_dim"]

    scale = next((step["scale"] for step in walk(test_pipeline) if step.get("scale")), (1333, 800))
    sides = [settings["zoom"] * side for side in (scale if hasattr(scale, "__len__") else [scale])]
    longer = min(max(sides), settings["longest_side"])
    # Attention costs the square of the area, so square images get no more of it than wide ones.
    resize = dict(type="Resize", scale=(round(longer), round(min(*sides, longer * 2 / 3))))
    load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
    testing = [load, dict(resize, keep_ratio=True), pack]
    training = [load, dict(type="LoadAnnotations", with_bbox=True), *testing[1:]]

    source = [dict(leaf, pipeline=training) for leaf in leaves(stage["train_dataloader"])]
    loader = dict(stage["train_dataloader"], batch_sampler=None)
    whole = source[0] if len(source) == 1 else dict(type="ConcatDataset", datasets=source)
    stage["target_dataloader"] = dict(loader, dataset=dict(target_leaf(stage), pipeline=testing))
    stage["train_dataloader"] = dict(loader, dataset=whole)
    for leaf in leaves(stage.get("val_dataloader")):
        leaf["pipeline"] = testing
    stage.update(test_pipeline=testing, images_wanted=0)


def teach(stage: dict[str, Any], labeller: dict[str, Any], classes: list[str]) -> None:
    """Make `stage` read its target from the labeller's files."""
    [leaf] = leaves(stage["target_dataloader"])
    labelled = dict(
        type="ModelLabelled",
        data_root=str(Path(labeller["work_dir"], LABELS_FOLDER)),
        classes=classes,
        threshold=stage["model_labels"]["threshold"],
        pipeline=plain(leaf["pipeline"]),
    )
    leaf.clear()
    leaf.update(labelled)
    # More than the stage will draw would be labelled in vain.
    batch = stage["target_dataloader"].get("batch_size", 1) * batches_per_update(stage)
    draws = stage["train_cfg"]["max_iters"] * batch * get_world_size()
    targets = len(DATASETS.build(plain(target_leaf(stage))))
    labeller["images_wanted"] = min(labeller["images_wanted"] + draws, targets)


def write_labels(runner: Any, limit: int) -> None:
    """Label a random `limit` of the target's images, a few to a file. Each rank writes its own
    files, and those that exist are kept."""
    dataset = runner.streams["target"].dataset
    folder = Path(runner.work_dir, LABELS_FOLDER)
    order = list(range(len(dataset)))
    random.Random(runner.seed).shuffle(order)
    starts = range(0, min(limit, len(order)), _IMAGES_PER_FILE)[runner.rank :: runner.world_size]
    runner.model.eval()
    for start in tqdm(starts, "labelling", leave=False, disable=runner.rank > 0 or None):
        if not (path := folder / f"{start:09}.json").exists():
            with torch.no_grad(), runner.wrappers[0].optim_context(runner.model):
                chosen = order[start : min(start + _IMAGES_PER_FILE, limit)]
                write_json(path, [_label(runner.detector, dataset[index]) for index in chosen])
    wait_for_all()
    say(f"{runner.cfg.stage} labelled {min(limit, len(order))} of {len(order)} target images")


def _label(detector: Any, image: dict[str, Any]) -> dict[str, Any]:
    [sample] = detector.test_step(pseudo_collate([image]))
    found, (height, width) = sample.pred_instances, sample.ori_shape
    rows = zip(found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
    return dict(
        path=sample.img_path,
        width=width,
        height=height,
        found=[[*(round(x, 2) for x in box), round(score, 4), label] for box, score, label in rows],
    )
