"""`mmuda adapt`: compose a config and run it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmuda.apis.runs import Options, StrPath, apply_options, use_amp
from mmuda.choices import DEFAULT_METHOD, DETECTORS, METHODS
from mmuda.datasets.classes import ClassMap
from mmuda.engine import StagedRunner
from mmuda.engine.config_io import override, plain, read_config
from mmuda.engine.schedule import scale_schedules
from mmuda.errors import UserError, some_of
from mmuda.models.fast_path import has_fast_bfloat16


def adapt(
    source: StrPath,
    target: StrPath,
    out: StrPath,
    *,
    method: str = DEFAULT_METHOD,
    detector: str | None = None,
    weights: StrPath | None = None,
    val: StrPath | None = None,
    classes: Sequence[str] | None = None,
    select: str = "guard",
    iters: int | None = None,
    seed: int = 0,
    resume: bool = False,
    cfg_options: Options = None,
) -> dict[str, Any]:
    """Train on the labelled `source`, adapt to the images in `target`, and export into `out`.

    `detector` is a preset's name, or a config that inherits one. `val` is only reported on.
    Returns the content of summary.json.
    """
    if method not in METHODS:
        raise UserError(f"There is no method '{method}'. Choose among {some_of(METHODS, 30)}.")
    if not 0 <= seed < 2**31:
        raise UserError(f"--seed {seed} is out of range. Give a number from 0 to {2**31 - 1}.")
    if select not in ("guard", "last"):
        raise UserError(f"There is no --select '{select}'. Choose guard or last.")

    detector = detector or ("r50" if torch.cuda.is_available() else "tiny")
    preset = read_config(DETECTORS.get(detector, detector))
    settings = plain(preset) | plain(read_config(METHODS[method]))
    if iters is not None:
        if iters < 1:
            raise UserError(f"--iters {iters} would train nothing. Give at least 1.")
        scale_schedules(settings, iters / settings["train_cfg"]["max_iters"])
    cfg = Config(settings)
    data = {
        "train_dataloader.dataset.data_root": os.path.abspath(source),
        "train_dataloader.dataset.classes": ClassMap.parse(classes).groups if classes else None,
        "target_dataset.data_root": os.path.abspath(target),
        "randomness.seed": seed,
        "select": select,
    }
    if weights is not None:
        data["weights"] = os.path.abspath(weights)
    if val is None:
        data["val_dataloader"] = None
    else:
        data["val_dataloader.dataset.data_root"] = os.path.abspath(val)
    if torch.cuda.is_available():  # On a CPU, workers would take cores from the model.
        data["train_dataloader.num_workers"] = min(4, os.cpu_count() or 1)
    override(cfg, data)
    if has_fast_bfloat16():
        use_amp(cfg)
    apply_options(cfg, cfg_options)
    cfg.work_dir, cfg.resume = str(Path(out)), resume
    return StagedRunner(cfg, quiet=True).train()
