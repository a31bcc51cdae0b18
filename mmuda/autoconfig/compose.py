"""The config of a run of `mmuda adapt`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS

from mmuda.autoconfig.detector_choice import FLIPS, IMAGE_SIZE, DetectorChoice
from mmuda.autoconfig.schedule import length_factors, scale_schedules
from mmuda.autoconfig.stock_configs import PRESET_ITERS
from mmuda.choices import METHODS
from mmuda.config import CONFIG_SUFFIXES, Settings, override, read_config
from mmuda.datasets.combining import DataRoots
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.device import on_gpu
from mmuda.distributed import say
from mmuda.engine.run.stage_configs import AMP, apply_options
from mmuda.engine.stage.spec import SOURCE
from mmuda.errors import UserError, some_of
from mmuda.models.fast.speed_up import has_fast_bfloat16


@dataclass(frozen=True)
class Request:
    """The arguments of `adapt` that decide a run's outcome. The data's paths are absolute."""

    source: DataRoots
    target: DataRoots
    weights: str | None
    val: DataRoots | None
    method: str
    detector: str | None
    classes: Sequence[str] | None
    select: str
    iters: int | None
    seed: int
    cfg_options: Mapping[str, Any] | None


def compose(request: Request) -> Settings:
    """Join the method to the detector, fit both to the data, and print what was chosen."""
    method = read_method(request.method)
    if not 0 <= request.seed < 2**31:
        raise UserError(
            f"--seed {request.seed} is out of range. Give a number from 0 to {2**31 - 1}."
        )
    choice = DetectorChoice(request.detector, request.weights, request.source, request.classes)
    cfg = choice.settings | method
    for name, stage in cfg["stages"].items():
        adapter = MODELS.get((stage or {}).get("adapter", {}).get("type", "Adapter"))
        if adapter and (part := adapter.missing_part(cfg["model"])):
            cfg["stages"][name] = None
            choice.notes.append(f"{name}: left out, since this detector has no {part}")
    choice.notes += _fit_schedules(cfg, request, len(choice.dataset))
    cfg["val_dataloader"] = None if request.val is None else choice.val_loader(request.val)
    settings = {"target_dataset.data_root": request.target, "randomness.seed": request.seed}
    override(cfg, settings | dict(select=request.select))
    if on_gpu():  # On a CPU, workers would take cores from the model.
        cfg["train_dataloader"]["num_workers"] = min(4, os.process_cpu_count() or 1)
    if has_fast_bfloat16():
        cfg["optim_wrapper"]["type"] = AMP

    options = dict(request.cfg_options or {})
    image_size, flips = options.pop(IMAGE_SIZE, None), options.pop(FLIPS, None)
    apply_options(cfg, options)
    choice.fit(cfg, image_size, list(options))
    choice.fit_flips(cfg, flips)
    say("\n".join(choice.notes))
    return cfg


def read_method(method: str) -> Settings:
    if method not in METHODS and Path(method).suffix not in CONFIG_SUFFIXES:
        raise UserError(
            f"There is no method '{method}'. Choose among {some_of(METHODS, 30)}, or give a config."
        )
    if not (cfg := read_config(METHODS.get(method, method))).get("stages"):
        raise UserError(
            f"{method} has no `stages`, so it is no method. Start from {METHODS[SOURCE]}."
        )
    return cfg


def _fit_schedules(cfg: Settings, request: Request, sources: int) -> list[str]:
    """Scale the stages' lengths by `--iters` or else to the data. Returns any note for the user."""
    if request.iters is None:
        factors = length_factors(cfg, sources, len(ImageFolder(request.target)))
        scale_schedules(cfg, *factors)
        note = (
            f"lengths: {factors[0]} times the usual for the source stage and {factors[1]} "
            "times for the others, to suit the data; --iters sets them"
        )
        return [note] if max(factors) > 1 else []
    if request.iters < 1:
        raise UserError(f"--iters {request.iters} would train nothing. Give at least 1.")
    usual = cfg["train_cfg"]["max_iters"] if request.weights is None else PRESET_ITERS
    scale_schedules(cfg, request.iters / usual)
    return []
