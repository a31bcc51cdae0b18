"""The kind of stage that trains a translator, and leaves translated copies of the images."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from PIL import Image

from mmuda.config import Settings, concatenated, plain, replace_dataset
from mmuda.datasets.pixels import read_picture
from mmuda.datasets.records import Box, Record
from mmuda.datasets.writers import coco_file
from mmuda.distributed import on_main_rank, say
from mmuda.engine.stage.kinds import STAGE_KINDS, DataStage
from mmuda.engine.stage.processing import (
    LOADER_KEYS,
    process_images,
    read_whole_images,
    request_images,
)
from mmuda.engine.stage.spec import StageSpec
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError, some_of
from mmuda.files import atomic, read_json_if_present
from mmuda.inference.spec import DetectorSpec
from mmuda.methods.translation.translator import Translator
from mmuda.models.adapter import DOMAINS
from mmuda.report.page import data_url

_COPIES_SHOWN = 2


class TranslationStage(DataStage):
    consumer_key = "domains"

    def configure(self, config: Settings, detector: DetectorSpec) -> None:
        """It works on images of up to `translator.zoom` times the size that the detector sees."""
        if sides := detector.image_size:
            config["model"]["longest_side"] = round(config["translator"]["zoom"] * max(sides))
        read_whole_images(config)
        config.update(val_dataloader=None, val_cfg=None, val_evaluator=None, dss=None)

    def connect(
        self, consumer: Settings, producers: dict[str, Settings], classes: list[str]
    ) -> None:
        """The domain `target` is read without labels. All others need them, and those beside
        `source` become the stage's `other_dataloaders`."""
        originals = {role: plain(consumer[key]) for role, key in LOADER_KEYS.items()}
        for domain, names in consumer["domains"].items():
            if names is None:
                continue
            role = "target" if domain == "target" else "source"
            copies = sorted(
                {f"{name}.{origin}" for name in producers for origin in ("source", role)}
            )
            if not names or isinstance(names, str) or set(names) - {role, *copies}:
                raise UserError(
                    f"A stage's domains.{domain} is {names!r}. Give a list from "
                    f"{some_of([role, *copies], 20)}."
                )
            parts = [plain(originals[role]["dataset"]) for _ in names]
            for name, part in zip(names, parts, strict=True):
                if name != role:
                    producer, origin = name.split(".")
                    request_images(producers[producer], origin, consumer)
                    file = f"{producers[producer]['work_dir']}/{origin}.json"
                    labelled = classes if role == "source" else []
                    replace_dataset(part, type="Translated", data_root=file, classes=labelled)
            loader = dict(originals[role], dataset=concatenated(parts))
            if domain in LOADER_KEYS:
                consumer[LOADER_KEYS[domain]] = loader
            else:
                consumer.setdefault("other_dataloaders", {})[domain] = loader

    def write_output(self, trainer: StageTrainer) -> None:
        """For each domain, a folder of copies and a COCO file, both with the domain's name."""
        for domain, other in zip(DOMAINS, reversed(DOMAINS), strict=True):
            if wanted := trainer.cfg.images_wanted[domain]:
                folder = trainer.stage.folder / domain
                translate = partial(_translate, trainer.detector, other, folder)
                parts = process_images(trainer, domain, folder.with_name(f".{domain}"), translate)
                classes = trainer.train_dataloader.dataset.metainfo["classes"]
                on_main_rank(partial(_write_coco_file, parts, folder, classes))
                say(f"{trainer.stage.name} translated {wanted} {domain} images; see {folder}.json")

    def report_pictures(self, stage: StageSpec) -> list[dict[str, Any]]:
        groups = []
        for domain in DOMAINS:
            if coco := read_json_if_present(stage.folder / f"{domain}.json"):
                pairs = [
                    dict(
                        name=Path(image["original"]).name,
                        score=image["score"],
                        original=data_url(read_picture(image["original"])),
                        translated=data_url(
                            read_picture(stage.folder / domain / image["file_name"])
                        ),
                    )
                    for image in coco["images"][:_COPIES_SHOWN]  # They are in random order.
                ]
                groups.append(dict(stage=stage.name, domain=domain, pairs=pairs))
        return groups


STAGE_KINDS["translator"] = TranslationStage()


def _translate(
    translator: Translator, into: str, folder: Path, dataset: BaseDataset, index: int
) -> Any:
    image, original = dataset[index], dataset.get_data_info(index)
    if image["data_samples"].img_path != original["img_path"]:
        return None  # It can't be decoded, so the data set drew another image.
    pixels, score = translator(image["inputs"], mode=into)
    if math.isnan(score):
        raise UserError(
            f"The translator diverged on {original['img_path']}. Lower its learning rates."
        )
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


def _write_coco_file(parts: list[Path], folder: Path, classes: list[str]) -> None:
    images = (image for part in parts for image in json.loads(part.read_bytes()) if image)
    about = "Translated by a CycleGAN. The boxes are those of the original images."
    with coco_file(folder.with_suffix(".json"), classes, folder, about) as add:
        for image in images:
            name, (width, height) = Path(image["name"]), image["size"]
            boxes = tuple(Box(classes[label], *rest) for label, *rest in image["boxes"])
            add(name, Record(name, width, height, boxes), facts=image["facts"])
