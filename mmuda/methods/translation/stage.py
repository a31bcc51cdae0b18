"""A translation stage: it leaves each domain's images as the other would show them."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmuda.config.files import Settings
from mmuda.datasets.records import Box, Record
from mmuda.datasets.writers import coco_file
from mmuda.engine.hooks.progress import say
from mmuda.engine.main_rank import on_main_rank
from mmuda.engine.stage.data_stage import LOAD, PACK, describe_images, read_whole_images
from mmuda.errors import UserError
from mmuda.files import atomic
from mmuda.inference.export import detector_sides
from mmuda.methods.translation.translator import SIDES


def configure_translator(stage: Settings, _classes: list[str], detector: dict[str, Any]) -> None:
    """It works on images of up to `translator.zoom` times the size that the detector sees."""
    if sides := detector_sides(detector):
        stage["model"]["longest_side"] = round(stage["translator"]["zoom"] * max(sides))
    annotated = [LOAD, dict(type="LoadAnnotations", with_bbox=True), PACK]
    read_whole_images(stage, annotated, [LOAD, PACK])
    stage.update(val_dataloader=None, val_cfg=None, val_evaluator=None, detector=None)


def copies_file(stage_folder: str | Path, side: str) -> Path:
    """A COCO file of the copies of `side`'s images, which are in the folder of its name."""
    return Path(stage_folder, f"{side}.json")


def write_copies(runner: Any) -> None:
    for side, other in zip(SIDES, reversed(SIDES), strict=True):
        if wanted := runner.cfg.images_wanted[side]:
            file = copies_file(runner.work_dir, side)
            translate = partial(_translate, runner.detector, other, file.with_suffix(""))
            parts = describe_images(runner, side, file.with_name(f".{side}"), translate)
            classes = runner.train_dataloader.dataset.metainfo["classes"]
            on_main_rank(partial(_join, parts, file, classes))
            say(f"{runner.cfg.stage} translated {wanted} {side} images; see {file}")


def _translate(translator: Any, into: str, folder: Path, dataset: Any, index: int) -> Any:
    image, original = dataset[index], dataset.get_data_info(index)
    if image["data_samples"].img_path != original["img_path"]:
        return None  # It can't be decoded, and the data set drew another.
    pixels, score = translator(image["inputs"], mode=into)
    if math.isnan(score):
        raise UserError(f"The translator diverged on {original['img_path']}. Lower its rates.")
    name, rgb = f"{index:09}.jpg", pixels.flip(0).permute(1, 2, 0).cpu().numpy()
    with atomic(folder / name) as scratch:
        Image.fromarray(rgb).save(scratch, "JPEG", quality=95, subsampling=0)
    (height, width), (old_height, old_width) = pixels.shape[1:], image["inputs"].shape[1:]
    zoom = np.array((width / old_width, height / old_height) * 2)
    boxes = [
        [box["bbox_label"], (zoom * box["bbox"]).tolist(), bool(box["ignore_flag"])]
        for box in original["instances"]
    ]
    facts = dict(original=original["img_path"], score=round(score, 4))
    return dict(name=name, size=(width, height), boxes=boxes, facts=facts)


def _join(parts: list[Path], file: Path, classes: list[str]) -> None:
    images = (image for part in parts for image in json.loads(part.read_bytes()) if image)
    about = "Translated by a CycleGAN. The boxes are those of the original images."
    with coco_file(file, classes, file.with_suffix(""), about) as add:
        for image in images:
            name, (width, height) = Path(image["name"]), image["size"]
            boxes = tuple(Box(classes[label], *rest) for label, *rest in image["boxes"])
            add(name, Record(name, width, height, boxes), facts=image["facts"])
