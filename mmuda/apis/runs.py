"""Train and test from a config, with the options of mmdet's tools."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.engine.hooks.utils import trigger_visualization_hook
from mmengine.config import Config
from mmengine.registry import init_default_scope

from mmuda.checkpoint.files import read_checkpoint
from mmuda.config.files import override, plain, read_config
from mmuda.config.untrusted import UntrustedConfig, vetted_detector, vetted_groups
from mmuda.device import use_device
from mmuda.engine import StagedRunner
from mmuda.engine.run.data import leaves
from mmuda.engine.run.image_reading import STRETCH_CONTRAST, UNUSUAL_IMAGES, was_stretched
from mmuda.engine.run.plan import RUN_KEYS, model_of_stage
from mmuda.errors import UserError, some_of
from mmuda.files import StrPath
from mmuda.inference.export import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    detector_config,
    export_detector,
    inference_pipeline,
)

Options = Mapping[str, Any] | None


def train(
    config: StrPath,
    *,
    work_dir: StrPath | None = None,
    resume: bool | str = False,
    amp: bool = False,
    auto_scale_lr: bool = False,
    cfg_options: Options = None,
    launcher: str = "none",
    device: str | None = None,
) -> dict[str, Any]:
    """Run every stage of a config, and return the summary. `resume` may name a checkpoint."""
    cfg = _launchable(config, work_dir, cfg_options, launcher)
    use_device(device)
    if missing := [key for key in ("model", "train_dataloader") if not cfg.get(key)]:
        raise UserError(f"{config} has no {some_of(missing)}. Give a whole training config.")
    if resume:
        cfg.resume = True if resume == "auto" else resume
    elif cfg.get("resume") is True and _has_optimizer_state(cfg.get("load_from")):
        cfg.resume, cfg.load_from = cfg.load_from, None  # This is how mmdet names the checkpoint.
    if amp:
        use_amp(cfg)
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise UserError(f"--auto-scale-lr needs auto_scale_lr.base_batch_size in {config}.")
        cfg.auto_scale_lr.enable = True
    return StagedRunner(cfg).train()


def test(
    config: StrPath,
    checkpoint: StrPath,
    *,
    work_dir: StrPath | None = None,
    out: StrPath | None = None,
    show: bool = False,
    show_dir: str | None = None,
    wait_time: float = 2,
    tta: bool = False,
    cfg_options: Options = None,
    launcher: str = "none",
    device: str | None = None,
) -> dict[str, float]:
    """Score a checkpoint on the config's test data or, if it has none, on its val data."""
    cfg = _launchable(config, work_dir, cfg_options, launcher)
    use_device(device)
    cfg.load_from = str(checkpoint)
    if not cfg.get("test_dataloader"):
        cfg.test_dataloader = cfg.get("val_dataloader")
        cfg.test_evaluator = cfg.get("val_evaluator")
        cfg.test_cfg = dict(type="TestLoop")
    if not cfg.test_dataloader:
        raise UserError(f"{config} has no data to test on. Set test_dataloader.")
    if show or show_dir:
        trigger_visualization_hook(
            cfg, Namespace(show=show, show_dir=show_dir, wait_time=wait_time)
        )
    if tta:
        _use_test_time_augmentation(cfg)
    if out:
        if Path(out).suffix not in (".pkl", ".pickle"):
            raise UserError(f"--out {out}: predictions are dumped to a .pkl file.")
        metrics = (
            cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
        )
        cfg.test_evaluator = [*metrics, dict(type="DumpDetResults", out_file_path=str(out))]
    return StagedRunner(cfg).test(tta=tta)


def export(checkpoint: StrPath, out: StrPath, *, config: StrPath | None = None) -> None:
    """Write the plain detector of any stage's checkpoint into the folder `out`.

    A checkpoint can't make us import anything. A detector with the user's own modules is taken
    from `config`, the run's config.py.
    """
    for taken in (Path(out, CONFIG_FILE), Path(out, WEIGHTS_FILE)):
        if taken.exists():
            raise UserError(f"{taken} already exists. Choose another --out.")
    stored = read_checkpoint(checkpoint)
    if not stored["meta"].get("detector"):
        raise UserError(
            f"{checkpoint} is not a detector from an mmuda stage. Give one such as "
            "RUN/source/final.pth. A detector.pth, or one from mmdet, is already plain."
        )
    described = stored["meta"]["detector"]
    init_default_scope("mmdet")
    try:
        groups = vetted_groups(isinstance(described, dict) and described.get("class_groups"))
        if config is None:
            detector = vetted_detector(described)
        else:
            detector = plain(read_config(config))
            detector["test_pipeline"] = inference_pipeline(detector)
            detector |= dict(train_dataloader=None, target_dataset=None)
            detector["model"] = model_of_stage(detector, stored["meta"].get("stage"))
    except UntrustedConfig as error:
        raise UserError(
            f"{checkpoint} can't be exported on its own word: {error}. If the run is yours, add "
            "--config RUN/config.py."
        ) from error
    detector[STRETCH_CONTRAST] = was_stretched(described)
    if isinstance(unusual := described.get(UNUSUAL_IMAGES), list):
        detector[UNUSUAL_IMAGES] = [str(name) for name in unusual]
    stored["meta"]["detector"] = detector_config(detector, groups)
    export_detector(stored, Path(out))


def use_amp(cfg: Config) -> None:
    """The top level's choice reaches every stage."""
    cfg.optim_wrapper.type = "AmpOptimWrapper"


def apply_options(cfg: Config, options: Options) -> None:
    known = RUN_KEYS | cfg.keys()
    if unknown := [key for key in options or {} if key.partition(".")[0] not in known]:
        raise UserError(
            f"--cfg-options {some_of(unknown)}: the config has no such key. "
            f"It has {some_of(sorted(cfg.keys()), 40)}."
        )
    override(cfg, options or {})


def _has_optimizer_state(checkpoint: str | None) -> bool:
    return bool(checkpoint and "optimizer" in read_checkpoint(checkpoint))


def _use_test_time_augmentation(cfg: Config) -> None:
    """By default, as in mmdet, an image's detections are merged with those of its flipped copy."""
    merging = dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100)
    cfg.setdefault("tta_model", dict(type="DetTTAModel", tta_cfg=merging))
    for dataset in leaves(cfg.test_dataloader):
        *steps, pack = dataset["pipeline"]
        if keys := pack.get("meta_keys"):  # The merge must know which copy was flipped.
            pack = dict(pack, meta_keys=(*keys, "flip", "flip_direction"))
        flips = [dict(type="RandomFlip", prob=prob) for prob in (1.0, 0.0)]
        both_ways = dict(type="TestTimeAug", transforms=[flips, [pack]])
        dataset["pipeline"] = cfg.get("tta_pipeline") or [*steps, both_ways]


def _launchable(
    config: StrPath, work_dir: StrPath | None, options: Options, launcher: str
) -> Config:
    cfg = read_config(config)
    apply_options(cfg, options)
    cfg.launcher = launcher
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", Path(config).stem))
    return cfg
