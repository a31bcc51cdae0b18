"""`mmuda adapt`: compose a config and run it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmuda.apis.runs import Options, apply_options, use_amp
from mmuda.autoconfig.detector_choice import FLIPS, IMAGE_SIZE, DetectorChoice
from mmuda.autoconfig.schedule import scale_schedules, stretches
from mmuda.autoconfig.stock_configs import PRESET_ITERS
from mmuda.choices import DEFAULT_METHOD, METHODS
from mmuda.config.files import CONFIG_SUFFIXES, override, plain, read_config
from mmuda.datasets.combining import DataRoots
from mmuda.datasets.memory import remembering_data
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.device import on_gpu, use_device
from mmuda.engine import StagedRunner
from mmuda.engine.hooks.progress import say
from mmuda.engine.run.plan import SOURCE
from mmuda.errors import UserError, some_of
from mmuda.files import StrPath
from mmuda.methods.wasserstein.local_alignment import has_plain_rpn
from mmuda.models.fast_path import has_fast_bfloat16

Paths = StrPath | Sequence[StrPath]


@remembering_data()
def adapt(
    source: Paths,
    target: Paths,
    out: StrPath,
    *,
    method: str = DEFAULT_METHOD,
    detector: StrPath | None = None,
    weights: StrPath | None = None,
    val: Paths | None = None,
    classes: Sequence[str] | None = None,
    select: str = "guard",
    iters: int | None = None,
    seed: int = 0,
    resume: bool = False,
    device: str | None = None,
    cfg_options: Options = None,
) -> dict[str, Any]:
    """Train on the labelled `source`, adapt to the images in `target`, and export into `out`.

    `source`, `target` and `val` may each be several paths. `method` and `detector` are names or
    configs. `weights`, a trained checkpoint, replaces the source stage. `val` is only reported on.
    Returns the content of summary.json.
    """
    if select not in ("guard", "last"):
        raise UserError(f"There is no --select '{select}'. Choose guard or last.")
    use_device(device)
    paths = dict(source=source, target=target, weights=weights, val=val)
    request: dict[str, Any] = {name: path and _absolute(path) for name, path in paths.items()}
    request |= dict(method=method, detector=detector and str(detector), classes=classes)
    request |= dict(select=select, iters=iters, seed=seed, cfg_options=cfg_options or None)
    arguments: dict[str, Any] = {**request, "weights": weights}  # It may be a URL.
    cfg = compose(**arguments) | dict(work_dir=str(Path(out)), resume=resume)
    return StagedRunner(cfg, quiet=True, request=request).train()


def compose(
    *,
    source: DataRoots,
    target: DataRoots,
    val: DataRoots | None,
    method: str,
    detector: str | None,
    weights: StrPath | None,
    classes: Sequence[str] | None,
    select: str,
    iters: int | None,
    seed: int,
    cfg_options: Options,
) -> dict[str, Any]:
    """The config of a run of `adapt`. The data's paths are absolute."""
    recipe = read_method(method)
    if not 0 <= seed < 2**31:
        raise UserError(f"--seed {seed} is out of range. Give a number from 0 to {2**31 - 1}.")
    if iters is not None and iters < 1:
        raise UserError(f"--iters {iters} would train nothing. Give at least 1.")

    choice = DetectorChoice(detector, weights, source, classes)
    settings = choice.settings | recipe
    _drop_stages_that_need_an_rpn(settings, choice.notes)
    if iters is not None:
        usual = settings["train_cfg"]["max_iters"] if weights is None else PRESET_ITERS
        scale_schedules(settings, iters / usual)
    else:
        targets = len(ImageFolder(target))
        factors = stretches(settings, len(choice.dataset), targets)
        scale_schedules(settings, *factors)
        if max(factors) > 1:
            choice.notes.append(
                f"lengths: {factors[0]} times the usual for the source stage and {factors[1]} "
                "times for the others, to suit the data; --iters sets them"
            )
    settings["val_dataloader"] = None if val is None else choice.val_loader(val)
    cfg = Config(settings)
    data = {"target_dataset.data_root": target, "randomness.seed": seed, "select": select}
    if on_gpu():  # On a CPU, workers would take cores from the model.
        data["train_dataloader.num_workers"] = min(4, os.process_cpu_count() or 1)
    override(cfg, data)
    if has_fast_bfloat16():
        use_amp(cfg)

    options = dict(cfg_options or {})
    image_size, flips = options.pop(IMAGE_SIZE, None), options.pop(FLIPS, None)
    apply_options(cfg, options)
    settings = plain(cfg)
    choice.fit(settings, image_size, list(options))
    choice.fit_flips(settings, flips)
    say("\n".join(choice.notes))
    return settings


def read_method(method: str) -> dict[str, Any]:
    if method not in METHODS and Path(method).suffix not in CONFIG_SUFFIXES:
        raise UserError(
            f"There is no method '{method}'. Choose among {some_of(METHODS, 30)}, or give a config."
        )
    recipe = plain(read_config(METHODS.get(method, method)))
    if not recipe.get("stages"):
        raise UserError(
            f"{method} has no `stages`, so it is no method. Start from {METHODS[SOURCE]}."
        )
    return recipe


def _absolute(paths: Paths) -> DataRoots:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    absolute = list(dict.fromkeys(os.path.abspath(path) for path in listed))
    return absolute[0] if len(absolute) == 1 else absolute


def _drop_stages_that_need_an_rpn(settings: dict[str, Any], notes: list[str]) -> None:
    for name, stage in settings["stages"].items():
        needs_one = (stage or {}).get("adapter", {}).get("type") == "LocalAlignment"
        if needs_one and not has_plain_rpn(settings["model"]):
            settings["stages"][name] = None
            notes.append(f"{name}: left out, since this detector has no plain RPN")
