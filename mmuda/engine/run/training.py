"""Run one stage to its end, and leave its final.pth and result.json."""

import gc
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process

from mmuda.checkpoint.files import read_checkpoint, write_checkpoint
from mmuda.distributed import wait_for_all
from mmuda.engine.guard.hook import BEST_FILE, GuardHook, best_of
from mmuda.engine.hooks.non_finite import NonFiniteHook
from mmuda.engine.hooks.progress import ProgressHook, say
from mmuda.engine.hooks.resume_points import ResumePointHook, handling_signals, remove_resume_points
from mmuda.engine.hooks.training import KeepMetricsHook, ShareBuffersHook
from mmuda.engine.run.folder import FINAL_FILE, RESULT_FILE
from mmuda.engine.run.stage_chain import auxiliary_kind
from mmuda.engine.stage.snapshots import snapshot
from mmuda.engine.stage.trainer import StageRunner
from mmuda.evaluation import ap50_of
from mmuda.files import write_json
from mmuda.models.dinov2 import DINOv2


def run_stage(
    stage: dict[str, Any], later: list[dict[str, Any]], cut: str | None, bar: str | None
) -> dict[str, Any]:
    """`cut` is the checkpoint to continue from, and `bar` the title of a progress bar."""
    name, folder = stage["stage"], Path(stage["work_dir"])
    runner = StageRunner.from_cfg(
        stage
        | dict(resume=cut is not None, load_from=cut or stage.get("load_from"), quiet=bool(bar))
    )
    validation, resume_points = KeepMetricsHook(), ResumePointHook()
    for hook in (ShareBuffersHook(), NonFiniteHook(), validation, resume_points):
        runner.register_hook(hook)
    if stage.get("guard"):
        runner.guard = GuardHook(**stage["guard"])
        runner.register_hook(runner.guard)
    frozen = [module for module in runner.model.modules() if isinstance(module, DINOv2)]
    for backbone in frozen if stage.get("reuse_dir") else ():
        backbone.shared_maps = Path(stage["reuse_dir"], "maps")
    if bar and stage["train_cfg"].get("max_iters") != 0:
        later_iters = sum(each["train_cfg"].get("max_iters", 0) for each in later)
        runner.register_hook(ProgressHook(bar, later_iters))
    try:
        with handling_signals(resume_points.stop_soon):
            runner.train()
    finally:
        for stream in runner.streams.values():
            stream.close()
    resume_points.stop_if_signalled(runner)

    if kind := auxiliary_kind(stage):
        resume_points.save(runner, runner.iter)
        kind.write(runner)
    spared = sum(backbone.spared_seconds for backbone in frozen)
    training_seconds = round(runner.seconds - runner.checking_seconds + spared, 1)
    if runner.val_loop is not None and validation.iteration != runner.iter:
        runner.val_loop.run()
    result = dict(
        name=name, iters=runner.iter, seconds=0.0, target_ap50=ap50_of(validation.metrics)
    )
    result.update(metrics=validation.metrics, scores=list(validation.scores))
    result["data_seconds"] = round(sum(stream.waited for stream in runner.streams.values()), 2)
    final = snapshot(runner, resumable=False)
    if is_main_process():  # Now: `final` shares its tensors with the model, which may change next.
        write_checkpoint(folder / FINAL_FILE, final)
    if runner.guard:
        result["ratings"] = runner.guard.ratings
        result["best_target_ap50"] = _score_best(runner, validation)
        result["best_metrics"] = validation.metrics
    result.update(seconds=round(runner.seconds, 1), training_seconds=training_seconds)
    result.update(stage.get("trained_before", {}))
    if is_main_process():
        write_json(folder / RESULT_FILE, result)
    remove_resume_points(folder)
    wait_for_all()

    if "target" in runner.streams and not kind:
        say(_describe_target_use(runner))
    if result["target_ap50"] is not None:
        say(f"target AP50 after {name}: {result['target_ap50']:.1f}")
    del runner, final
    gc.collect()  # A runner and its loops refer to each other, and hold the model.
    return result


def _score_best(runner: StageRunner, validation: KeepMetricsHook) -> float | None:
    """The val score of the guard's favourite, to report once the choice is made."""
    best = best_of(runner.guard.ratings) if runner.guard else None
    if best is None or runner.val_loop is None:
        return None
    if best["iter"] != runner.iter:
        wait_for_all()
        runner.adopt(read_checkpoint(Path(runner.work_dir, BEST_FILE))["state_dict"])
        runner.val_loop.run()
    return ap50_of(validation.metrics)


def _describe_target_use(runner: StageRunner) -> str:
    kind = "model-labelled" if runner.cfg.get("model_labels") else "target"
    if (runner.cfg.get("domains") or {}).get("target"):
        kind = "unlabelled"
    stream = runner.streams["target"]
    draws = stream.drawn * runner.world_size * runner.cfg.target_dataloader.get("batch_size", 1)
    size = len(stream.dataset)
    times = f", {draws / size:.1f} times each" if draws > size else ""
    return f"{runner.cfg.stage} saw {min(draws, size)} of {size} {kind} images{times}"
