"""Run a data stage's trained model over as many images as later stages will draw."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import BaseDataset
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS
from tqdm import tqdm

from mmuda.config import Settings, concatenated, leaf_datasets, plain, target_dataset
from mmuda.config.pipelines import LOADER
from mmuda.distributed import wait_for_all
from mmuda.engine.stage.building import accumulation_steps
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.files import write_json

LOAD, LOAD_BOXES = dict(type=LOADER), dict(type="LoadAnnotations", with_bbox=True)
PACK = dict(type="PackDetInputs")
LOADER_KEYS = dict(source="train_dataloader", target="target_dataloader")
_IMAGES_PER_FILE = 32


def read_whole_images(config: Settings, *steps: Settings) -> None:
    """Replace the detector's pipelines with one that only loads each image and applies `steps`."""
    loader = dict(config["train_dataloader"], batch_sampler=None)
    labelled = [LOAD, LOAD_BOXES, *steps, PACK]
    source = concatenated([dict(leaf, pipeline=labelled) for leaf in leaf_datasets(loader)])
    target = dict(target_dataset(config), pipeline=[LOAD, *steps, PACK])
    config["train_dataloader"] = dict(loader, dataset=source)
    config["target_dataloader"] = dict(loader, dataset=target)
    config["images_wanted"] = dict(source=0, target=0)


def request_images(producer: Settings, domain: str, consumer: Settings) -> None:
    """Have `producer` process as many of a domain's images as `consumer` will draw."""
    batch = consumer["train_dataloader"].get("batch_size", 1) * accumulation_steps(consumer)
    draws = consumer["train_cfg"]["max_iters"] * batch * get_world_size()
    size = len(DATASETS.build(plain(producer[LOADER_KEYS[domain]]["dataset"])))
    producer["images_wanted"][domain] = min(producer["images_wanted"][domain] + draws, size)


def process_images(
    trainer: StageTrainer, domain: str, folder: Path, process: Callable[[BaseDataset, int], Any]
) -> list[Path]:
    """Write `process(dataset, index)` for the requested images into JSON files, and return those.

    The ranks share the work, and a resumed run keeps the files that exist.
    """
    dataset = trainer.streams[domain].dataset
    order = list(range(len(dataset)))
    random.Random(trainer.seed).shuffle(order)
    del order[trainer.cfg.images_wanted[domain] :]
    files = {start: folder / f"{start:09}.json" for start in range(0, len(order), _IMAGES_PER_FILE)}
    trainer.model.eval()
    own = list(files)[trainer.rank :: trainer.world_size]
    for start in tqdm(own, f"{domain} images", leave=False, disable=trainer.rank > 0 or None):
        if not files[start].exists():
            with torch.no_grad(), trainer.autocast():
                chosen = order[start : start + _IMAGES_PER_FILE]
                write_json(files[start], [process(dataset, index) for index in chosen])
    wait_for_all()
    return list(files.values())
