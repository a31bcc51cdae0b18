"""Run a config's stages in turn, each from the weights of the one before."""

import gc
import time
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.dist import barrier, is_main_process, sync_random_seed
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS, init_default_scope

from mmuda.compat.distributed import join_process_group
from mmuda.datasets.classes import ClassMap
from mmuda.engine.checkpoints import classes_of, read_checkpoint, write_checkpoint
from mmuda.engine.config_io import plain
from mmuda.engine.console import ProgressHook, closing_table, say
from mmuda.engine.export import detector_config, export_detector
from mmuda.engine.hooks import IsolatedValidationHook, ShareBuffersHook
from mmuda.engine.plan import SOURCE, model_of_stage, stage_configs, stage_entries
from mmuda.engine.preflight import check_stage
from mmuda.engine.run_data import apply_classes, open_run_data
from mmuda.engine.run_folder import (
    FINAL_FILE,
    POINTER_FILE,
    RESULT_FILE,
    SUMMARY_FORMAT,
    RunFolder,
    latest_checkpoint,
    read_result,
)
from mmuda.engine.seeds import derive_seed
from mmuda.engine.stage_runner import StageRunner
from mmuda.engine.weights import without_pretrained
from mmuda.errors import UserError
from mmuda.evaluation import ap50_of
from mmuda.files import write_json

Summary = dict[str, Any]


@RUNNERS.register_module()
class StagedRunner:
    """The `runner_type` of every method. With `quiet`, progress bars replace mmengine's log.

    The config's `resume` is True, or the checkpoint from which its stage should continue.
    """

    def __init__(self, cfg: Any, *, quiet: bool = False) -> None:
        self.cfg = plain(cfg)
        self.quiet = quiet
        self.folder = RunFolder(Path(self.cfg["work_dir"]))
        dist_cfg = self.cfg.get("env_cfg", {}).get("dist_cfg", {})
        join_process_group(self.cfg.get("launcher", "none"), dist_cfg)
        MMLogger.get_instance(f"setup_{uuid4().hex}", log_level="ERROR")
        init_default_scope(self.cfg.setdefault("default_scope", "mmdet"))

    @classmethod
    def from_cfg(cls, cfg: Any) -> "StagedRunner":
        return cls(cfg)

    def train(self) -> Summary:
        stages, class_map = self._prepare()
        summary = read_result(self.folder.summary)
        if summary is None:
            results = [self._run_stage(stages, index) for index in range(len(stages))]
            summary = dict(
                format=SUMMARY_FORMAT,
                method=self.cfg.get("method", SOURCE),
                classes=class_map.names,
                seed=self.cfg["randomness"]["seed"],
                selected=results[-1]["name"],
                stages=results,
            )
            if is_main_process():
                last = read_checkpoint(Path(stages[-1]["work_dir"], FINAL_FILE))
                export_detector(last, self.folder.path)
                write_json(self.folder.summary, summary)
            barrier()
        say(f"\n{closing_table(summary['stages'])}\n")
        if summary["stages"][-1]["target_ap50"] is not None:
            say("AP50 is each stage's last checkpoint on the val data, which decided nothing.")
        say(f"The detector after the stage '{summary['selected']}' is in {self.folder.path}")
        if imports := stages[-1]["detector"].get("custom_imports"):
            say(f"It has parts that mmdet lacks, so it imports {', '.join(imports['imports'])}.")
        return summary

    def test(self, *, tta: bool = False) -> dict[str, float]:
        """Score `load_from`, which may be any stage's checkpoint, on the test data."""
        cfg = plain(self.cfg) | dict(stage="test", resume=False, fresh_weights=(), dss=None)
        if not cfg.get("test_dataloader"):
            raise UserError("The config has no data to test on. Set test_dataloader.")
        checkpoint = read_checkpoint(cfg["load_from"])
        cfg["model"] = model_of_stage(cfg, checkpoint["meta"].get("stage"))
        if classes := classes_of(checkpoint):
            groups = checkpoint["meta"].get("detector", {}).get("class_groups")
            source = (cfg.get("train_dataloader") or {}).get("dataset", {}).get("classes")
            class_map = ClassMap(groups or source or classes).in_order(classes)
            apply_classes(cfg, class_map, ("test_dataloader",))
        without_pretrained(cfg["model"])
        if tta:
            cfg["model"] = dict(cfg["tta_model"], module=cfg["model"])
        training = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")
        cfg |= dict.fromkeys((*training, "val_dataloader", "val_cfg", "val_evaluator"))
        return StageRunner.from_cfg(cfg).test()

    def _prepare(self) -> tuple[list[dict[str, Any]], ClassMap]:
        """Check all that can be checked. Nothing is written until the last line."""
        cfg = self.cfg
        names = stage_entries(cfg)
        resuming = cfg.get("resume") and self.folder.config.exists()
        if not resuming:
            # A folder that mmdet began has no config.py, and can be resumed all the same.
            self.folder.check_free(names if cfg.get("resume") else [*names, POINTER_FILE])
        randomness = cfg.setdefault("randomness", {})
        if randomness.get("seed") is None:
            stored = self.folder.stored_settings().get("randomness", {}) if resuming else {}
            randomness["seed"] = stored.get("seed", int(sync_random_seed()))
        class_map = open_run_data(cfg)
        if resuming:
            self.folder.check_same_settings(cfg)

        stages = stage_configs(cfg)
        for index, stage in enumerate(stages):
            self._chain(stage, stages[index - 1] if index else None)
            stage["detector"] = detector_config(cfg | {"model": stage["model"]}, class_map.groups)
            started = resuming and Path(stage["work_dir"], RESULT_FILE).exists()
            check_stage(stage, class_map.names, first=index == 0 and not started)
        barrier()
        if is_main_process() and not resuming:
            self.folder.store_settings(cfg)
        return stages, class_map

    def _chain(self, stage: dict[str, Any], before: dict[str, Any] | None) -> None:
        name = stage["stage"]
        # A plain mmdet config keeps mmdet's layout, with no subfolder.
        stage["work_dir"] = str(self.folder.path / (name if self.cfg.get("stages") else ""))
        stage["quiet"] = self.quiet
        if name != SOURCE:
            stage["randomness"]["seed"] = derive_seed(stage["randomness"]["seed"], name)
        if before:
            stage["load_from"] = str(Path(before["work_dir"], FINAL_FILE))
        if stage.get("load_from"):
            without_pretrained(stage["model"])

    def _run_stage(self, stages: list[dict[str, Any]], index: int) -> dict[str, Any]:
        stage = stages[index]
        name, folder = stage["stage"], Path(stage["work_dir"])
        if finished := read_result(folder / RESULT_FILE):
            return finished
        cut = self._resume_point(name, folder)
        start = time.monotonic()
        runner = StageRunner.from_cfg(
            stage | dict(resume=cut is not None, load_from=cut or stage.get("load_from"))
        )
        runner.register_hook(ShareBuffersHook())
        runner.register_hook(validation := IsolatedValidationHook())
        if self.quiet:
            later = sum(later["train_cfg"].get("max_iters", 0) for later in stages[index + 1 :])
            runner.register_hook(ProgressHook(f"{index + 1}/{len(stages)} {name}", later))
        runner.train()
        if runner.val_loop is not None and not validation.metrics:  # cut after its last update
            runner.val_loop.run()

        ap50 = ap50_of(validation.metrics)
        seconds = round(time.monotonic() - start, 1)
        result = dict(name=name, iters=runner.iter, seconds=seconds, target_ap50=ap50)
        final = runner.snapshot(resumable=False)
        if is_main_process():
            write_checkpoint(folder / FINAL_FILE, final)
            write_json(folder / RESULT_FILE, result)
        barrier()
        if ap50 is not None:
            say(f"target AP50 after {name}: {ap50:.1f}")
        del runner, final
        gc.collect()  # A runner and its loops refer to each other, and hold the model.
        return result

    def _resume_point(self, name: str, folder: Path) -> str | None:
        resume = self.cfg.get("resume")
        if isinstance(resume, str) and read_checkpoint(resume)["meta"].get("stage", SOURCE) == name:
            return resume
        latest = latest_checkpoint(folder) if resume else None
        return str(latest) if latest else None
