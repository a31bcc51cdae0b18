"""What the stages share that train a model of their own, and leave data instead of weights."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS
from tqdm import tqdm

from mmuda.config.files import Settings, plain
from mmuda.distributed import wait_for_all
from mmuda.engine.run.data import leaves, pooled, target_leaf
from mmuda.engine.run.plan import batches_per_update
from mmuda.files import write_json

LOAD, PACK = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
_IMAGES_PER_FILE = 32


def read_whole_images(stage: Settings, source_steps: list[Any], target_steps: list[Any]) -> None:
    """Put these pipelines in place of the detector's."""
    source = [dict(leaf, pipeline=source_steps) for leaf in leaves(stage["train_dataloader"])]
    loader = dict(stage["train_dataloader"], batch_sampler=None)
    target = dict(target_leaf(stage), pipeline=target_steps)
    stage["train_dataloader"] = dict(loader, dataset=pooled(source))
    stage["target_dataloader"] = dict(loader, dataset=target)
    stage["images_wanted"] = dict(source=0, target=0)


def order_images(maker: Settings, side: str, user: Settings) -> None:
    """Have `maker` work on as many of one side's images as `user` will draw, and on no more."""
    batch = user["train_dataloader"].get("batch_size", 1) * batches_per_update(user)
    draws = user["train_cfg"]["max_iters"] * batch * get_world_size()
    loader = maker["train_dataloader" if side == "source" else "target_dataloader"]
    size = len(DATASETS.build(plain(loader["dataset"])))
    maker["images_wanted"][side] = min(maker["images_wanted"][side] + draws, size)


def describe_images(
    runner: Any, side: str, folder: Path, describe: Callable[[Any, int], Any]
) -> list[Path]:
    """Write `describe(dataset, index)` for the wanted number of random images, a few to a file.
    Each rank writes its own files, and those that exist are kept. Returns all of them."""
    dataset = runner.streams[side].dataset
    order = list(range(len(dataset)))
    random.Random(runner.seed).shuffle(order)
    del order[runner.cfg.images_wanted[side] :]
    files = {start: folder / f"{start:09}.json" for start in range(0, len(order), _IMAGES_PER_FILE)}
    runner.model.eval()
    mine = list(files)[runner.rank :: runner.world_size]
    for start in tqdm(mine, f"{side} images", leave=False, disable=runner.rank > 0 or None):
        if not files[start].exists():
            with torch.no_grad(), runner.wrappers[0].optim_context(runner.model):
                chosen = order[start : start + _IMAGES_PER_FILE]
                write_json(files[start], [describe(dataset, index) for index in chosen])
    wait_for_all()
    return list(files.values())
