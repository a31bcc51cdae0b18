"""Share finished stages among the runs that name the same `reuse_dir`."""

import hashlib
import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock
from mmengine.config import ConfigDict
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmengine.registry import DATASETS

from mmuda import __version__
from mmuda.config import Settings, leaf_datasets, plain
from mmuda.distributed import on_main_rank, say
from mmuda.engine.hooks.resume_points import RESUME_PATTERN
from mmuda.engine.run.folder import POINTER_FILE, RunFolder
from mmuda.engine.run.stage_configs import LAUNCH_KEYS, UNTRAINED
from mmuda.engine.run.training import train_stage
from mmuda.engine.stage.spec import FINAL_FILE, RESULT_FILE, SOURCE, StageResult, StageSpec
from mmuda.files import checksum, flush_to_disk

_SCORING_KEYS = ("val_cfg", "val_dataloader", "val_evaluator")
_IRRELEVANT_KEYS = (*LAUNCH_KEYS, "guard", "method", "select", "target_dataset")
_NOT_COPIED = (RESULT_FILE, RESUME_PATTERN, "iter_*.pth", "epoch_*.pth", POINTER_FILE)
_OF_TRAINING = ("iters", "seconds", "training_seconds", "data_seconds")


def train_or_reuse(stage: StageSpec, resume_from: str | None, progress: Hook | None) -> StageResult:
    """Only stages that start from no other are shared: the source stage, and data stages.

    A source stage that was scored on other data is scored again. A run waits for another that is
    at work on the same stage.
    """
    if not stage.reuse_dir or (stage.kind.trains_detector and stage.name != SOURCE):
        return train_stage(stage, resume_from, progress)
    config = plain(stage.config)
    training = {key: config[key] for key in config.keys() - {*_SCORING_KEYS, *_IRRELEVANT_KEYS}}
    training.update(weights=checksum(stage.weights) or stage.weights)
    scoring = {key: config.get(key) for key in _SCORING_KEYS} | dict(detector=stage.detector)
    variants = stage.reuse_dir / f"{stage.name}_{_fingerprint(training)}"
    shared = variants / _fingerprint(scoring)
    # A plain mmdet config's stage works in the run's folder, among files that aren't its own.
    whole = not RunFolder(stage.folder).config.exists()
    with ExitStack() as held:

        def lock_and_list() -> list[Path]:
            variants.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(variants / ".lock"))
            return sorted(result.parent for result in variants.glob(f"*/{RESULT_FILE}"))

        finished = on_main_rank(lock_and_list)
        if result := StageResult.read(shared):
            say(f"{stage.name}: reusing {shared}")
            on_main_rank(lambda: _copy(shared, stage.folder, whole))
            return result
        if finished and stage.name == SOURCE and (earlier := StageResult.read(finished[0])):
            say(f"{SOURCE}: reusing the weights in {finished[0]}")
            weights, untrained = str(finished[0] / FINAL_FILE), ConfigDict(config | UNTRAINED)
            result = train_stage(replace(stage, config=untrained, weights=weights), None, progress)
            result = replace(result, **{key: getattr(earlier, key) for key in _OF_TRAINING})
        else:
            result = train_stage(stage, resume_from, progress)
        on_main_rank(lambda: _copy(stage.folder, shared, whole))
        on_main_rank(partial(result.write, shared))  # This goes last, since it marks a whole copy.
        return result


def _copy(origin: Path, folder: Path, whole: bool) -> None:
    """Copy all of a stage's files, or its weights alone."""
    folder.mkdir(parents=True, exist_ok=True)
    if whole:
        skipped = shutil.ignore_patterns(*_NOT_COPIED)
        shutil.copytree(origin, folder, ignore=skipped, dirs_exist_ok=True)
        flush_to_disk(*folder.rglob("*"))
    else:
        flush_to_disk(Path(shutil.copy(origin / FINAL_FILE, folder)))


def _fingerprint(settings: Settings) -> str:
    """A hash of the settings, and of the labels and image files that they name."""
    described = [__version__, get_world_size(), settings]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    loaders = [settings[key] for key in sorted(settings) if key.endswith("_dataloader")]
    for leaf in leaf_datasets(loaders):
        dataset = DATASETS.build(plain(leaf))
        for index in range(len(dataset)):
            image = dataset.get_data_info(index)
            digest.update(repr((image, checksum(image.get("img_path")))).encode())
    return digest.hexdigest()[:16]
