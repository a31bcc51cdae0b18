"""Run a config's stages in turn, each from the weights of the one before."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.dist import sync_random_seed
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS, init_default_scope

from mmuda.checkpoint.files import classes_of, read_checkpoint
from mmuda.checkpoint.weights import without_pretrained
from mmuda.config.files import plain
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.memory import remembering_data
from mmuda.distributed import join_process_group, wait_for_all
from mmuda.engine.guard.selection import choose, describe_choice, guard_choice
from mmuda.engine.hooks.progress import closing_table, say
from mmuda.engine.hooks.resume_points import RESUME_PATTERN, handling_signals, stop_now
from mmuda.engine.main_rank import on_main_rank
from mmuda.engine.run.data import apply_classes, open_run_data
from mmuda.engine.run.failures import explaining_shortages
from mmuda.engine.run.folder import (
    FINAL_FILE,
    POINTER_FILE,
    REPORT_FILE,
    RESULT_FILE,
    SUMMARY_FORMAT,
    RunFolder,
    latest_checkpoint,
    read_result,
)
from mmuda.engine.run.image_reading import read_as, stored_detector
from mmuda.engine.run.plan import SOURCE, is_auxiliary, model_of_stage, stage_entries
from mmuda.engine.run.preflight import check_stage
from mmuda.engine.run.report import write_run_report
from mmuda.engine.run.reuse import run_or_reuse
from mmuda.engine.run.stage_chain import chained_stages
from mmuda.engine.run.training import run_stage
from mmuda.engine.stage.trainer import StageRunner
from mmuda.files import write_json
from mmuda.inference.export import detector_config, export_detector
from mmuda.models.fast.allocator import keep_freed_memory

Summary = dict[str, Any]
_SUMMARISED = ("name", "iters", "seconds", "target_ap50")


@RUNNERS.register_module()
class StagedRunner:
    """The `runner_type` of every method. With `quiet`, progress bars replace mmengine's log.

    The config's `resume` is True, or the checkpoint from which its stage should continue.
    `request` is what the config was composed from, if it was. A run resumes with its own stored
    config when the request is the same, so a change of machine or of defaults doesn't strand it.
    """

    def __init__(self, cfg: Any, *, quiet: bool = False, request: Any = None) -> None:
        self.request = request
        self.cfg = plain(cfg)
        self.quiet = quiet
        self.folder = RunFolder(Path(self.cfg["work_dir"]))
        dist_cfg = self.cfg.get("env_cfg", {}).get("dist_cfg", {})
        join_process_group(self.cfg.get("launcher", "none"), dist_cfg)
        keep_freed_memory()
        MMLogger.get_instance(f"setup_{uuid4().hex}", log_level="ERROR")
        init_default_scope(self.cfg.setdefault("default_scope", "mmdet"))

    @classmethod
    def from_cfg(cls, cfg: Any) -> StagedRunner:
        return cls(cfg)

    @remembering_data()
    def train(self) -> Summary:
        with (
            handling_signals(stop_now),
            explaining_shortages(self.folder.path),
            ExitStack() as held,
        ):
            stages, class_map = self._prepare(held)
            summary = read_result(self.folder.summary)
            wait_for_all()
            summary = summary or self._run(stages, class_map)
        say(f"\n{closing_table(summary['stages'])}\n")
        if summary["stages"][-1]["target_ap50"] is not None:
            say("AP50 is each stage's last checkpoint on the val data, which decided nothing.")
        if "guard" in summary:
            say(describe_choice(summary["guard"]))
        say(f"The detector from the stage '{summary['selected']}' is in {self.folder.path}")
        if (report := self.folder.path / REPORT_FILE).exists():
            say(f"The report is {report}")
        exported: Any = next(
            (s["detector"] for s in stages if s["stage"] == summary["selected"]), {}
        )
        if imports := exported.get("custom_imports"):
            say(f"It has parts that mmdet lacks, so it imports {', '.join(imports['imports'])}.")
        return summary

    def test(self, *, tta: bool = False) -> dict[str, float]:
        """Score `load_from`, which may be any stage's checkpoint, on the test data."""
        cfg = plain(self.cfg) | dict(stage="test", resume=False, fresh_weights=(), dss=None)
        checkpoint = read_checkpoint(cfg["load_from"])
        cfg["model"] = model_of_stage(cfg, checkpoint["meta"].get("stage"))
        if classes := classes_of(checkpoint):
            groups = checkpoint["meta"].get("detector", {}).get("class_groups")
            source = (cfg.get("train_dataloader") or {}).get("dataset", {}).get("classes")
            class_map = ClassMap(groups or source or classes).in_order(classes)
            apply_classes(cfg, class_map, ("test_dataloader",))
        without_pretrained(cfg["model"])
        read_as(cfg, stored_detector(Path(cfg["load_from"])))
        if tta:
            cfg["model"] = dict(cfg["tta_model"], module=cfg["model"])
        training = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")
        cfg |= dict.fromkeys((*training, "val_dataloader", "val_cfg", "val_evaluator"))
        return StageRunner.from_cfg(cfg).test()

    def _prepare(self, held: ExitStack) -> tuple[list[dict[str, Any]], ClassMap]:
        """Check all that can be checked. Nothing is written until the last lines."""
        cfg, taken = self.cfg, self._names_to_write()
        resuming = cfg.get("resume") and self.folder.config.exists()

        def lock_unless_finished() -> None:
            if not self.folder.summary.exists():
                held.enter_context(self.folder.locked())

        if resuming:
            on_main_rank(lock_unless_finished)
        else:
            self.folder.check_free(taken)
        randomness = cfg.setdefault("randomness", {})
        if randomness.get("seed") is None:
            stored = self.folder.stored_settings().get("randomness", {}) if resuming else {}
            randomness["seed"] = stored.get("seed", int(sync_random_seed()))
        class_map = open_run_data(cfg)
        request = self.request and self.request | {"class_groups": class_map.groups}
        if resuming:
            self.cfg = cfg = self.folder.settings_to_resume(cfg, request)

        stages = chained_stages(cfg, class_map)
        first = next(stage for stage in stages if not is_auxiliary(stage))
        for stage in stages:
            finished = resuming and Path(stage["work_dir"], RESULT_FILE).exists()
            begins = stage is first or is_auxiliary(stage)
            check_stage(stage, class_map.names, first=begins and not finished)

        def claim() -> None:
            held.enter_context(self.folder.locked())
            self.folder.check_free(taken)  # Another run may have begun since.
            self.folder.store_settings(cfg, request)

        if not resuming:
            on_main_rank(claim)
        return stages, class_map

    def _names_to_write(self) -> list[str]:
        """What this run will put in its folder, beside the files that every run has."""
        names = list(stage_entries(self.cfg))
        if not self.cfg.get("stages"):  # A plain mmdet config's stage has no folder of its own.
            names = [FINAL_FILE, RESULT_FILE, RESUME_PATTERN]
        if not self.cfg.get("resume"):  # A folder that mmdet began can be resumed.
            names.append(POINTER_FILE)
        return [*names, self.folder.request.name] if self.request else names

    def _run(self, stages: list[dict[str, Any]], class_map: ClassMap) -> Summary:
        results: dict[str, dict[str, Any]] = {}
        for index, stage in enumerate(stages):
            name, folder = stage["stage"], Path(stage["work_dir"])
            if stage.get("guard") and (choice := choose(stages, results)).after_collapse:
                stage["load_from"] = choice.checkpoint
            bar = f"{index + 1}/{len(stages)} {name}" if self.quiet else None
            if not (result := read_result(folder / RESULT_FILE)):
                cut = self._resume_point(name, folder)
                run = partial(run_stage, later=stages[index + 1 :], cut=cut, bar=bar)
                result = run_or_reuse(stage, run)
            results[name] = result
        choice = choose(stages, results)
        summary = dict(
            format=SUMMARY_FORMAT,
            method=self.cfg.get("method", SOURCE),
            classes=class_map.names,
            seed=self.cfg["randomness"]["seed"],
            selected=choice.stage,
            stages=[{key: result[key] for key in _SUMMARISED} for result in results.values()],
        )
        if choice.guard:
            summary["guard"] = choice.guard
        elif advice := guard_choice(stages, results):
            summary["guard_advice"] = advice.guard

        def finish() -> None:
            checkpoint = read_checkpoint(choice.checkpoint)
            if choice.stage not in results:  # The run began from a detector trained elsewhere.
                checkpoint["meta"]["detector"] = detector_config(self.cfg, class_map.groups)
            export_detector(checkpoint, self.folder.path)
            write_run_report(self.folder.path, self.cfg, stages, summary)
            write_json(self.folder.summary, summary)

        on_main_rank(finish)
        return summary

    def _resume_point(self, name: str, folder: Path) -> str | None:
        resume = self.cfg.get("resume")
        if isinstance(resume, str) and read_checkpoint(resume)["meta"].get("stage", SOURCE) == name:
            return resume
        latest = latest_checkpoint(folder) if resume else None
        return str(latest) if latest else None
