"""Build the config that `mmuda adapt` runs, from its arguments and the data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS, MODELS

from mmuda.autoconfig.fitting import fit_to_source
from mmuda.autoconfig.flips import fit_flips
from mmuda.autoconfig.schedule import PRESET_ITERS, length_factors, scale_schedules
from mmuda.autoconfig.stock_configs import as_preset, is_preset, restart_backbone, shorten_schedule
from mmuda.autoconfig.trained_detector import TrainedDetector
from mmuda.choices import DETECTORS, METHODS
from mmuda.config import CONFIG_SUFFIXES, Settings, override, plain, read_config, short_type, walk
from mmuda.config.pipelines import inference_pipeline
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.combining import DataRoots
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.device import on_gpu
from mmuda.distributed import say
from mmuda.engine.run.stage_configs import AMP, apply_options
from mmuda.errors import UserError, some_of
from mmuda.models.fast.speed_up import has_fast_bfloat16

_DEFAULT_LOADERS = "mmuda::_base_/datasets/folders_512.py"


@dataclass(frozen=True)
class Request:
    """The arguments of `adapt` that affect the result. Paths to data are absolute."""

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
    """Merge the detector's config with the method's, fit it to the data, and print the choices."""
    method = read_method(request.method)
    if not 0 <= request.seed < 2**31:
        raise UserError(f"--seed {request.seed} is out of range. Give 0 to {2**31 - 1}.")
    notes: list[str] = []
    trained = None if request.weights is None else TrainedDetector(request.weights)
    origin, detector, source = _detector_on_source(request, trained, notes)
    cfg = detector | method
    for name, stage in cfg["stages"].items():
        adapter = MODELS.get((stage or {}).get("adapter", {}).get("type", "Adapter"))
        if adapter and (part := adapter.missing_part(cfg["model"])):
            cfg["stages"][name] = None
            notes.append(f"{name}: left out, since this detector has no {part}")
    _fit_schedules(cfg, request, len(source), notes)
    cfg["val_dataloader"] = None if request.val is None else _val_loader(detector, request.val)
    settings = {"target_dataset.data_root": request.target, "randomness.seed": request.seed}
    override(cfg, settings | dict(select=request.select))
    if on_gpu():  # On a CPU, data workers would take cores from the model.
        cfg["train_dataloader"]["num_workers"] = min(4, os.process_cpu_count() or 1)
    if has_fast_bfloat16():
        cfg["optim_wrapper"]["type"] = AMP

    options = dict(request.cfg_options or {})
    # These two options are instructions to `adapt`, not keys of the config.
    image_size, flips = options.pop("image_size", None), options.pop("flips", None)
    _apply_options(cfg, options)
    if trained:
        trained.check_all_used(cfg["model"])
    fitted = fit_to_source(cfg, source, image_size, list(options), trained=bool(trained))
    notes += fit_flips(cfg, source, flips)
    say("\n".join([f"detector: {short_type(cfg['model'])} from {origin}", *fitted, *notes]))
    return cfg


def read_method(method: str) -> Settings:
    """The config of a method, given by name or as a file."""
    if method not in METHODS and Path(method).suffix not in CONFIG_SUFFIXES:
        raise UserError(
            f"There is no method '{method}'. Choose among {some_of(METHODS, 30)}, or give a config."
        )
    if not (cfg := read_config(METHODS.get(method, method))).get("stages"):
        raise UserError(f"{method} defines no `stages`. Start a method from {METHODS['source']}.")
    return cfg


def _detector_on_source(
    request: Request, trained: TrainedDetector | None, notes: list[str]
) -> tuple[str, Settings, LabelledImages]:
    """The name of the detector's config, that config set to train on the source, and the source."""
    origin = request.detector or ("r50" if on_gpu() else "tiny")
    if trained and request.detector is None:
        origin, original = trained.name, trained.own_config()
    elif origin in DETECTORS or Path(origin).suffix in CONFIG_SUFFIXES:
        original = read_config(DETECTORS.get(origin, origin))
    else:
        raise UserError(
            f"--detector {origin} is neither a preset ({some_of(DETECTORS)}) nor a config, such as "
            "my_detector.py or mmdet::retinanet/retinanet_r50_fpn_1x_coco.py. A checkpoint or "
            "a run's folder goes in --weights."
        )
    cfg = as_preset(original, origin, notes)

    source = next(n for n in walk(cfg["train_dataloader"]) if n.get("type") == "LabelledImages")
    groups = ClassMap.parse(request.classes).groups if request.classes else None
    source.update(data_root=request.source, classes=groups)
    if trained:
        trained.configure(cfg, request.detector, notes)
        trained.match_classes(source, request.classes, original, notes)
    elif not original.get("train_dataloader"):  # The config is an exported detector.py.
        restart_backbone(cfg["model"]["backbone"])
    dataset = DATASETS.build(dict(source, pipeline=[]))
    if not trained and not is_preset(original):
        shorten_schedule(cfg, original, len(dataset), notes)
    return origin, cfg, dataset


def _val_loader(cfg: Settings, data_root: DataRoots) -> Settings:
    template = cfg.get("val_dataloader") or read_config(_DEFAULT_LOADERS)["val_dataloader"]
    loader: Settings = plain(template)
    loader["dataset"].update(data_root=data_root, pipeline=cfg["test_pipeline"])
    loader["dataset"].pop("classes", None)
    return loader


def _apply_options(cfg: Settings, options: Settings) -> None:
    """Apply `--cfg-options`. A config holds each pipeline twice, so update the other copy too."""

    def sets(prefix: str) -> bool:
        return any(key.startswith(prefix) for key in options)

    apply_options(cfg, options)
    if sets("train_pipeline") and not sets("train_dataloader.dataset.pipeline"):
        cfg["train_dataloader"]["dataset"]["pipeline"] = plain(cfg["train_pipeline"])
    if sets("val_dataloader.dataset.pipeline") and not sets("test_pipeline"):
        cfg["test_pipeline"] = inference_pipeline(cfg)


def _fit_schedules(cfg: Settings, request: Request, source_images: int, notes: list[str]) -> None:
    """Scale the length of every stage by `--iters` or, without it, by the amount of data."""
    if request.iters is None:
        source, adaptation = length_factors(cfg, source_images, len(ImageFolder(request.target)))
        scale_schedules(cfg, source, adaptation)
        if max(source, adaptation) > 1:
            notes.append(
                f"iterations: {source} times the default for the source stage and {adaptation} "
                "times for the others, because of the amount of data; --iters overrides this"
            )
    elif request.iters < 1:
        raise UserError(f"--iters {request.iters} would train nothing. Give at least 1.")
    else:
        default = cfg["train_cfg"]["max_iters"] if request.weights is None else PRESET_ITERS
        scale_schedules(cfg, request.iters / default)
