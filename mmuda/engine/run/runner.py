"""Run a config's stages in turn, each from the weights of the one before."""

import gc
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.config import Config
from mmengine.dist import sync_random_seed
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS, init_default_scope

from mmuda.checkpoint import read_checkpoint
from mmuda.config import Settings, plain, read_config
from mmuda.datasets.cache import caching_datasets
from mmuda.distributed import join_process_group, on_main_rank, say, wait_for_all
from mmuda.engine.guard.selection import guard_choice, last_checkpoint
from mmuda.engine.hooks.progress import ProgressHook
from mmuda.engine.hooks.resume_points import (
    RESUME_PATTERN,
    handling_signals,
    remove_resume_points,
    stop_now,
)
from mmuda.engine.run.data import open_run_data
from mmuda.engine.run.folder import POINTER_FILE, SUMMARY_FORMAT, RunFolder, latest_checkpoint
from mmuda.engine.run.image_reading import detector_of_run
from mmuda.engine.run.messages import describe_run, explaining_shortages
from mmuda.engine.run.plan import plan_stages
from mmuda.engine.run.preflight import check_stages
from mmuda.engine.run.report import FinishedRun, write_run_report
from mmuda.engine.run.reuse import train_or_reuse
from mmuda.engine.run.stage_configs import stage_entries
from mmuda.engine.run.testing import score_checkpoint
from mmuda.engine.stage.spec import FINAL_FILE, RESULT_FILE, SOURCE, StageResult, StageSpec
from mmuda.files import read_json_if_present, write_json
from mmuda.inference.export import export_detector
from mmuda.inference.spec import DetectorSpec

Summary = dict[str, Any]  # The content of summary.json.
_SUMMARISED = ("name", "iters", "seconds", "target_ap50")


@RUNNERS.register_module()
class StagedRunner:
    """The `runner_type` of every method.

    Args:
        cfg: The run's config. Its `resume` is True, or the checkpoint to continue from.
        quiet: Whether progress bars replace mmengine's log.
        request: The arguments from which `cfg` was composed, if it was. A run resumes with its own
            stored config when they are the same, so new defaults or another machine don't stop it.
    """

    def __init__(self, cfg: Config | Settings, *, quiet: bool = False, request: Any = None) -> None:
        self.cfg: Settings = plain(cfg)
        self.quiet, self.request = quiet, request
        self.folder = RunFolder(Path(self.cfg["work_dir"]))
        dist_cfg = self.cfg.get("env_cfg", {}).get("dist_cfg", {})
        join_process_group(self.cfg.get("launcher", "none"), dist_cfg)
        MMLogger.get_instance(f"setup_{uuid4().hex}", log_level="ERROR")
        init_default_scope(self.cfg.setdefault("default_scope", "mmdet"))

    @classmethod
    def from_cfg(cls, cfg: Config | Settings) -> StagedRunner:
        return cls(cfg)

    @caching_datasets()
    def train(self) -> Summary:
        with (
            handling_signals(stop_now),
            explaining_shortages(self.folder.path),
            ExitStack() as held,
        ):
            detector, stages = self._prepare(held)
            summary: Summary = read_json_if_present(self.folder.summary)
            wait_for_all()
            summary = summary or self._finish(detector, stages, self._train_stages(stages))
        say(describe_run(summary, self.folder.path))
        if modules := _selected_detector(summary["selected"], stages, detector).custom_modules:
            say(f"It has parts that mmdet lacks, so it imports {', '.join(modules)}.")
        return summary

    def test(self, *, tta: bool = False) -> dict[str, float]:
        return score_checkpoint(self.cfg, tta=tta)

    def _prepare(self, held: ExitStack) -> tuple[DetectorSpec, list[StageSpec]]:
        """Check everything first, and only then write to the folder. `held` keeps its lock."""
        cfg, folder, taken = self.cfg, self.folder, self._names_to_write()
        resuming = cfg.get("resume") and folder.config.exists()

        def lock_unless_finished() -> None:
            if not folder.summary.exists():
                held.enter_context(folder.locked())

        if resuming:
            on_main_rank(lock_unless_finished)
        else:
            folder.check_free(taken)
        randomness = cfg.setdefault("randomness", {})
        if randomness.get("seed") is None:
            stored = read_config(folder.config).get("randomness", {}) if resuming else {}
            randomness["seed"] = stored.get("seed", int(sync_random_seed()))
        class_map = open_run_data(cfg)
        request = self.request and self.request | {"class_groups": class_map.groups}
        if resuming:
            self.cfg = cfg = folder.settings_to_resume(cfg, request)
        detector = detector_of_run(cfg, class_map)
        stages = plan_stages(cfg, detector)
        check_stages(stages, class_map.names)

        def claim() -> None:
            held.enter_context(folder.locked())
            folder.check_free(taken)  # Another run may have begun since.
            folder.store_settings(cfg, request)

        if not resuming:
            on_main_rank(claim)
        return detector, stages

    def _names_to_write(self) -> list[str]:
        """What this run will put in its folder, beside the files that every run has."""
        names = list(stage_entries(self.cfg))
        if not self.cfg.get("stages"):  # A plain mmdet config's stage has no folder of its own.
            names = [FINAL_FILE, RESULT_FILE, RESUME_PATTERN]
        if not self.cfg.get("resume"):  # A folder that mmdet began can be resumed.
            names.append(POINTER_FILE)
        return [*names, self.folder.request.name] if self.request else names

    def _train_stages(self, stages: list[StageSpec]) -> dict[str, StageResult]:
        results: dict[str, StageResult] = {}
        collapsed = False
        for number, stage in enumerate(stages, 1):
            if collapsed and (best := guard_choice(stages, results)):
                stage = replace(stage, weights=best.checkpoint)
            if not (result := StageResult.read(stage.folder)):
                later_iters = sum(later.max_iters for later in stages[number:])
                bar = ProgressHook(f"{number}/{len(stages)} {stage.name}", later_iters)
                resume_from = self._resume_point(stage)
                result = train_or_reuse(stage, resume_from, bar if self.quiet else None)
                on_main_rank(partial(result.write, stage.folder))
                remove_resume_points(stage.folder)
                gc.collect()  # A trainer and its loops refer to each other, and hold the model.
            results[stage.name] = result
            acted = stage.guard is not None and stage.guard.acts
            collapsed = acted and any(check["verdict"] for check in result.ratings)
        return results

    def _resume_point(self, stage: StageSpec) -> str | None:
        resume = self.cfg.get("resume")
        meta = read_checkpoint(resume)["meta"] if isinstance(resume, str) else None
        if meta is not None and meta.get("stage", SOURCE) == stage.name:
            return str(resume)
        latest = latest_checkpoint(stage.folder) if resume else None
        return str(latest) if latest else None

    def _finish(
        self, detector: DetectorSpec, stages: list[StageSpec], results: dict[str, StageResult]
    ) -> Summary:
        """Export the chosen checkpoint, and write the report and the summary."""
        advice, obeyed = guard_choice(stages, results), self.cfg.get("select") == "guard"
        choice = advice if advice and obeyed else last_checkpoint(stages)
        summary = dict(
            format=SUMMARY_FORMAT,
            method=self.cfg.get("method", SOURCE),
            classes=detector.classes,
            seed=self.cfg["randomness"]["seed"],
            selected=choice.stage,
            stages=[{key: getattr(each, key) for key in _SUMMARISED} for each in results.values()],
        )
        if advice:
            summary["guard" if obeyed else "guard_advice"] = advice.guard

        def write() -> None:
            exported = _selected_detector(choice.stage, stages, detector)
            state = read_checkpoint(choice.checkpoint)["state_dict"]
            export_detector(exported, state, self.folder.path)
            write_run_report(FinishedRun(self.cfg, detector, exported, stages, results, summary))
            write_json(self.folder.summary, summary)

        on_main_rank(write)
        return summary


def _selected_detector(name: str, stages: list[StageSpec], start: DetectorSpec) -> DetectorSpec:
    """No stage has this name if the guard fell back on a detector that was trained elsewhere."""
    return next((stage.detector for stage in stages if stage.name == name), None) or start
