"""`mmuda train` and `mmuda test`: run a config, with the options of mmdet's tools."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.engine.hooks.utils import trigger_visualization_hook
from mmengine.config import Config

from mmuda.checkpoint import read_checkpoint
from mmuda.config import Settings, read_config
from mmuda.device import use_device
from mmuda.engine import StagedRunner
from mmuda.engine.run.stage_configs import AMP, apply_options
from mmuda.errors import UserError, some_of
from mmuda.files import StrPath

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
    cfg = _read_with_options(config, work_dir, cfg_options, launcher)
    use_device(device)
    if missing := [key for key in ("model", "train_dataloader") if not cfg.get(key)]:
        raise UserError(f"{config} has no {some_of(missing)}. Give a whole training config.")
    start = cfg.get("load_from")
    if resume:
        cfg["resume"] = True if resume == "auto" else resume
    elif cfg.get("resume") is True and start and "optimizer" in read_checkpoint(start):
        cfg.update(resume=start, load_from=None)  # As in mmdet, `load_from` is the resume point.
    if amp:
        cfg["optim_wrapper"]["type"] = AMP  # Every stage inherits this.
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise UserError(f"--auto-scale-lr needs auto_scale_lr.base_batch_size in {config}.")
        cfg["auto_scale_lr"]["enable"] = True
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
    cfg = Config(_read_with_options(config, work_dir, cfg_options, launcher))
    use_device(device)
    cfg.load_from = str(checkpoint)
    if not cfg.get("test_dataloader"):
        cfg.test_dataloader = cfg.get("val_dataloader")
        cfg.test_evaluator = cfg.get("val_evaluator")
        cfg.test_cfg = dict(type="TestLoop")
    if not cfg.test_dataloader:
        raise UserError(f"{config} has no data to test on. Set test_dataloader.")
    if show or show_dir:
        showing = Namespace(show=show, show_dir=show_dir, wait_time=wait_time)
        trigger_visualization_hook(cfg, showing)
    if out:
        if Path(out).suffix not in (".pkl", ".pickle"):
            raise UserError(f"--out {out}: predictions are dumped to a .pkl file.")
        metrics, dump = cfg.test_evaluator, dict(type="DumpDetResults", out_file_path=str(out))
        cfg.test_evaluator = [*(metrics if isinstance(metrics, list) else [metrics]), dump]
    return StagedRunner(cfg).test(tta=tta)


def _read_with_options(
    config: StrPath, work_dir: StrPath | None, options: Options, launcher: str
) -> Settings:
    cfg = read_config(config)
    apply_options(cfg, options)
    work_dir = work_dir or cfg.get("work_dir") or Path("work_dirs", Path(config).stem)
    return cfg | dict(launcher=launcher, work_dir=str(work_dir))
