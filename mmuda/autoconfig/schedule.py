"""Stretch or shrink a run without changing the shape of its schedules."""

from mmuda.config import Settings, walk
from mmuda.engine.stage.spec import SOURCE

_SOURCE_PASSES = 2
_USUAL_TARGET_IMAGES = 1000  # The methods' lengths are for up to this many.
_LONGEST_STRETCH = 4


def scale_schedules(cfg: Settings, factor: float, adaptation: float | None = None) -> None:
    """Scale the length of every stage, and all that is counted in its iterations. The stages after
    the source's can have a factor of their own."""
    _scale_stage(cfg, factor)
    for name, stage in cfg.get("stages", {}).items():
        _scale_stage(stage or {}, factor if name == SOURCE or adaptation is None else adaptation)


def length_factors(cfg: Settings, sources: int, targets: int) -> tuple[float, float]:
    """The factors that this many source and target images call for."""
    draws = cfg["train_cfg"]["max_iters"] * cfg["train_dataloader"].get("batch_size", 1)
    source, adaptation = (
        round(min(max(factor, 1), _LONGEST_STRETCH), 1)
        for factor in (_SOURCE_PASSES * sources / draws, targets / _USUAL_TARGET_IMAGES)
    )
    return source, adaptation


def _scale_stage(stage: Settings, factor: float) -> None:
    def scaled(iters: int, least: int = 0) -> int:
        return max(round(iters * factor), least)

    loop = stage.get("train_cfg", {})
    for key in loop:
        if key.endswith("_iters") or key == "val_interval":  # Only a warm-up can have no length.
            loop[key] = loop[key] and scaled(loop[key], 0 if "warmup" in key else 1)
    for scheduler in walk(stage.get("param_scheduler")):
        if "begin" in scheduler:
            scheduler["begin"] = scaled(scheduler["begin"])
        if "end" in scheduler:  # A linear ramp needs two ends.
            scheduler["end"] = scaled(scheduler["end"], scheduler.get("begin", 0) + 2)
        if "milestones" in scheduler:
            scheduler["milestones"] = [scaled(at, 1) for at in scheduler["milestones"]]
    for hook in walk([stage.get("custom_hooks"), stage.get("added_hooks")]):
        if hook.get("type") == "DetectorEMAHook" and "momentum" in hook:
            hook["momentum"] = min(hook["momentum"] / factor, 0.5)
