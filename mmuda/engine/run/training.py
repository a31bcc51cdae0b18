"""Train one stage to its end."""

from functools import partial

from mmengine.hooks import Hook

from mmuda.checkpoint import read_checkpoint, write_checkpoint
from mmuda.distributed import on_main_rank, say
from mmuda.engine.guard.hook import GuardHook
from mmuda.engine.guard.selection import BEST_FILE, best_check
from mmuda.engine.hooks.non_finite import NonFiniteHook
from mmuda.engine.hooks.resume_points import ResumePointHook, handling_signals
from mmuda.engine.hooks.validation import FixedWeightsHook, KeepMetricsHook, ShareBuffersHook
from mmuda.engine.stage.snapshots import take_snapshot
from mmuda.engine.stage.spec import StageResult, StageSpec
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.evaluation import ap50_of


def train_stage(stage: StageSpec, resume_from: str | None, progress: Hook | None) -> StageResult:
    """Write the stage's final checkpoint, and any data that it leaves for later stages."""
    trainer = StageTrainer(stage, resume_from, quiet=progress is not None)
    validation, resume_points = KeepMetricsHook(), ResumePointHook()
    guard = GuardHook(stage.guard) if stage.guard else None
    fixed = (FixedWeightsHook(), ShareBuffersHook(), NonFiniteHook(), validation, resume_points)
    for hook in filter(None, (*fixed, guard, progress)):
        trainer.register_hook(hook)
    try:
        with handling_signals(resume_points.stop_soon):
            stage.kind.run(trainer)
    finally:
        for stream in trainer.streams.values():
            stream.close()
    resume_points.stop_if_signalled(trainer)
    if not stage.kind.trains_detector:  # Writing its output takes long, and may be interrupted.
        resume_points.save(trainer, trainer.iter)
    elif "target" in trainer.streams:
        say(_describe_target_use(trainer))
    stage.kind.write_output(trainer)
    training_seconds = trainer.seconds - trainer.checking_seconds + trainer.reused_seconds

    if trainer.val_loop is not None and validation.iteration != trainer.iter:
        trainer.val_loop.run()
    metrics, scores = validation.metrics, list(validation.scores)
    on_main_rank(partial(write_checkpoint, stage.final_checkpoint, take_snapshot(trainer, False)))
    checks = guard.checks if guard else []
    best_metrics = {}
    if (best := best_check(checks)) and trainer.val_loop is not None:
        if best["iter"] != trainer.iter:
            state = read_checkpoint(stage.folder / BEST_FILE)["state_dict"]
            for detector in (trainer.detector, trainer.output_detector):
                detector.load_state_dict(state)
            trainer.val_loop.run()
        best_metrics = validation.metrics
    if (ap50 := ap50_of(metrics)) is not None:
        say(f"target AP50 after {stage.name}: {ap50:.1f}")
    return StageResult(
        name=stage.name,
        iters=trainer.iter,
        seconds=round(trainer.seconds, 1),
        target_ap50=ap50,
        metrics=metrics,
        scores=scores,
        data_seconds=round(sum(stream.waited_seconds for stream in trainer.streams.values()), 2),
        training_seconds=round(training_seconds, 1),
        ratings=checks,
        best_target_ap50=ap50_of(best_metrics),
        best_metrics=best_metrics,
    )


def _describe_target_use(trainer: StageTrainer) -> str:
    stream = trainer.streams["target"]
    draws = stream.drawn * trainer.world_size * trainer.cfg.target_dataloader.get("batch_size", 1)
    size = len(stream.dataset)
    times = f", {draws / size:.1f} times each" if draws > size else ""
    return f"{trainer.stage.name} saw {min(draws, size)} of {size} target images{times}"
