"""Stretch or shrink a run without changing the shape of its schedules."""

from typing import Any

from mmuda.engine.config_io import walk


def scale_schedules(cfg: dict[str, Any], factor: float) -> None:
    """Scale the length of every stage, and all that is counted in its iterations."""

    def scaled(iters: int, least: int = 0) -> int:
        return max(round(iters * factor), least)

    for stage in (cfg, *filter(None, cfg.get("stages", {}).values())):
        loop = stage.get("train_cfg", {})
        for key, least in (("max_iters", 1), ("val_interval", 1), ("warmup_iters", 0)):
            if key in loop:
                loop[key] = scaled(loop[key], least)
        for scheduler in walk(stage.get("param_scheduler")):
            if "begin" in scheduler:
                scheduler["begin"] = scaled(scheduler["begin"])
            if "end" in scheduler:  # A linear ramp needs two ends.
                scheduler["end"] = scaled(scheduler["end"], scheduler.get("begin", 0) + 2)
            if "milestones" in scheduler:
                scheduler["milestones"] = [scaled(at, 1) for at in scheduler["milestones"]]
        for hook in walk([stage.get("custom_hooks"), stage.get("added_hooks")]):
            if hook.get("type") == "DetectorEMAHook":
                hook["momentum"] = min(hook["momentum"] / factor, 0.5)
