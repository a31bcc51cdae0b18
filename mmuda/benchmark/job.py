"""Run one job of a benchmark in a process of its own.

Usage: python -m mmuda.benchmark.job REQUEST_FILE WORK_DIR REUSE_DIR DEVICE
"""

import sys
from pathlib import Path

import torch
from mmengine.dist import is_main_process

from mmuda import __version__
from mmuda.autoconfig.compose import Request, compose, read_method
from mmuda.autoconfig.schedule import scale_schedules
from mmuda.benchmark.suite import MACHINE_FILE
from mmuda.config import Settings, concatenated, leaf_datasets, plain, read_config
from mmuda.datasets.cache import caching_datasets
from mmuda.device import describe_device, use_device
from mmuda.engine import StagedRunner
from mmuda.engine.run.stage_configs import apply_options, stage_entries
from mmuda.engine.stage.kinds import kind_of
from mmuda.engine.stage.spec import SOURCE, GuardSpec
from mmuda.errors import UserError
from mmuda.files import write_json
from mmuda.process import hide_library_warnings, tune_process

_ADAPT_KEYS = ("source", "target", "val", "classes", "method", "detector", "iters", "seed")


@caching_datasets()
def run_job(request: Settings, work_dir: str, reuse_dir: str, device: str) -> None:
    """Train or resume the run that a `Job`'s request describes."""
    use_device(device)
    cfg = _config(request)
    if request["oracle"]:
        _add_target_labels(cfg, request["oracle"])
    for name, stage in stage_entries(cfg).items():
        if not kind_of(stage).trains_detector:  # The table shows only the detector's AP.
            stage["val_dataloader"] = None
        elif request["audit_guard"] and name != SOURCE:  # Validate at each of the guard's checks.
            guard = (cfg.get("guard") or {}) | (stage.get("guard") or {})
            checks = guard.get("checks", GuardSpec.checks)
            stage["train_cfg"]["val_interval"] = max(stage["train_cfg"]["max_iters"] // checks, 1)
            stage["added_hooks"] = [*(stage.get("added_hooks") or ()), dict(type="QuickValHook")]
    cfg |= dict(work_dir=work_dir, reuse_dir=reuse_dir, resume=True)
    runner = StagedRunner(cfg, quiet=True, request=request)
    if is_main_process() and not runner.folder.summary.exists():
        machine = f"{describe_device()}, mmuda {__version__}, torch {torch.__version__}"
        write_json(Path(work_dir, MACHINE_FILE), machine)
    runner.train()


def _config(request: Settings) -> Settings:
    options = request["cfg_options"]
    if not request["pair_config"]:
        arguments = {key: request[key] for key in _ADAPT_KEYS}
        return compose(Request(**arguments, weights=None, select="watch", cfg_options=options))
    settings = read_config(request["pair_config"]) | read_method(request["method"])
    if request["iters"]:
        scale_schedules(settings, request["iters"] / settings["train_cfg"]["max_iters"])
    apply_options(settings, {"randomness.seed": request["seed"], "select": "watch", **options})
    return settings


def _add_target_labels(cfg: Settings, labelled: str | Settings) -> None:
    """Make the run an oracle, which trains on the labelled target as well as the source."""
    loader = cfg["train_dataloader"]
    source = leaf_datasets(loader)[0]
    if isinstance(labelled, str):
        labelled = dict(type="LabelledImages", data_root=labelled)
    shared = dict(pipeline=plain(source["pipeline"]), classes=source.get("classes"))
    both = [loader["dataset"], {**shared, "allow_absent": True, **labelled}]
    loader["dataset"] = concatenated(both)


if __name__ == "__main__":
    hide_library_warnings()
    tune_process()
    try:
        run_job(read_config(sys.argv[1]), *sys.argv[2:])
    except (UserError, KeyboardInterrupt) as error:
        sys.exit(f"mmuda: {error}")
