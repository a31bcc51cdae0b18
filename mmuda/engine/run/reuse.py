"""Share finished stages among the runs that name the same `reuse_dir`."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS

from mmuda import __version__
from mmuda.config.files import Settings, plain
from mmuda.engine.hooks.progress import say
from mmuda.engine.hooks.resume_points import remove_resume_points
from mmuda.engine.main_rank import on_main_rank
from mmuda.engine.run.data import leaves
from mmuda.engine.run.folder import FINAL_FILE, POINTER_FILE, RESULT_FILE, read_result
from mmuda.engine.run.plan import LAUNCH_KEYS, SOURCE, UNTRAINED, is_auxiliary
from mmuda.files import checksum, flush_to_disk, write_json

Result = dict[str, Any]

_OF_SCORING = ("detector", "val_cfg", "val_dataloader", "val_evaluator")
_OF_THE_RUN = (*LAUNCH_KEYS, "guard", "method", "run_dir", "select", "target_dataset")
_FOR_RESUMING = ("iter_*.pth", "epoch_*.pth", POINTER_FILE)
_OF_TRAINING = ("iters", "seconds", "training_seconds", "data_seconds")


def run_or_reuse(stage: Settings, run: Callable[..., Result]) -> Result:
    """Only stages that start from no other are shared: the source's, and auxiliary ones.

    One that was scored on other data is scored again. A run waits for another that is at work on
    the same stage.
    """
    if not stage.get("reuse_dir") or not (stage["stage"] == SOURCE or is_auxiliary(stage)):
        return run(stage)
    training = {key: stage[key] for key in stage.keys() - {*_OF_SCORING, *_OF_THE_RUN}}
    scoring = {key: stage.get(key) for key in _OF_SCORING}
    shelf = Path(stage["reuse_dir"], f"{stage['stage']}_{_fingerprint(training)}")
    same, folder = shelf / _fingerprint(scoring), Path(stage["work_dir"])
    # A plain mmdet config's one stage works in the run's folder, among files that aren't its own.
    own_folder = folder != Path(stage["run_dir"])
    with ExitStack() as held:

        def look() -> list[Path]:
            shelf.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(shelf / ".lock"))
            return sorted(result.parent for result in shelf.glob(f"*/{RESULT_FILE}"))

        finished = on_main_rank(look)
        if same in finished:
            say(f"{stage['stage']}: reusing {same}")
            return on_main_rank(lambda: _copy(same, folder, _result(same), own_folder))
        if finished and stage["stage"] == SOURCE:
            say(f"{SOURCE}: reusing the weights in {finished[0]}")
            trained = {key: _result(finished[0])[key] for key in _OF_TRAINING}
            weights = dict(load_from=str(finished[0] / FINAL_FILE), trained_before=trained)
            result = run(stage | UNTRAINED | weights, cut=None)  # Its own start is of no use now.
        else:
            result = run(stage)
        return on_main_rank(lambda: _copy(folder, same, result, own_folder))


def _result(folder: Path) -> Result:
    return read_result(folder / RESULT_FILE) or {}


def _copy(origin: Path, folder: Path, result: Result, everything: bool) -> Result:
    """Copy a stage's files, or its weights alone. The result goes last: it marks a whole copy."""
    folder.mkdir(parents=True, exist_ok=True)
    if everything:
        skipped = shutil.ignore_patterns(RESULT_FILE, *_FOR_RESUMING)
        shutil.copytree(origin, folder, ignore=skipped, dirs_exist_ok=True)
        flush_to_disk(*folder.rglob("*"))
    else:
        flush_to_disk(Path(shutil.copy(origin / FINAL_FILE, folder)))
    write_json(folder / RESULT_FILE, result)
    remove_resume_points(folder)
    return result


def _fingerprint(settings: Settings) -> str:
    """Of the settings, and of the labels and files that they name."""
    described = [__version__, get_world_size(), settings, checksum(settings.get("load_from"))]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for leaf in leaves([settings[key] for key in sorted(settings) if key.endswith("_dataloader")]):
        dataset = DATASETS.build(plain(leaf))
        for index in range(len(dataset)):
            image = dataset.get_data_info(index)
            digest.update(repr((image, checksum(image.get("img_path")))).encode())
    return digest.hexdigest()[:16]
