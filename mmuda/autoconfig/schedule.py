"""Make a run longer or shorter, and keep the shape of its learning rate schedules."""

from mmuda.config import Settings, walk
from mmuda.engine.stage.spec import SOURCE

PRESET_ITERS = 800  # The source stage of the `tiny` preset, to which the methods' lengths refer.
_MIN_SOURCE_EPOCHS, _MAX_FACTOR = 2, 4
_TARGET_IMAGES = 1000  # The methods' default lengths suit up to this many.


def scale_schedules(cfg: Settings, factor: float, adaptation: float | None = None) -> None:
    """Multiply each stage's length by `factor`, with its warm-up, milestones and EMA horizon.

    `adaptation`, if given, is the factor for the stages after the source stage.
    """
    _scale_stage(cfg, factor)
    for name, stage in cfg.get("stages", {}).items():
        _scale_stage(stage or {}, factor if name == SOURCE or adaptation is None else adaptation)


def length_factors(cfg: Settings, sources: int, targets: int) -> tuple[float, float]:
    """The factors for the source stage and for the others, given the numbers of images."""
    samples = cfg["train_cfg"]["max_iters"] * cfg["train_dataloader"].get("batch_size", 1)
    factors = (_MIN_SOURCE_EPOCHS * sources / samples, targets / _TARGET_IMAGES)
    source, adaptation = (round(min(max(factor, 1), _MAX_FACTOR), 1) for factor in factors)
    return source, adaptation


def _scale_stage(stage: Settings, factor: float) -> None:
    def scaled(iters: int, minimum: int = 0) -> int:
        return max(round(iters * factor), minimum)

    loop = stage.get("train_cfg", {})
    for key in loop:
        if key.endswith("_iters") or key == "val_interval":  # Only a warm-up may shrink to 0.
            loop[key] = loop[key] and scaled(loop[key], 0 if "warmup" in key else 1)
    for scheduler in walk(stage.get("param_scheduler")):
        if "begin" in scheduler:
            scheduler["begin"] = scaled(scheduler["begin"])
        if "end" in scheduler:  # mmengine's linear schedule needs at least two iterations.
            scheduler["end"] = scaled(scheduler["end"], scheduler.get("begin", 0) + 2)
        if "milestones" in scheduler:
            scheduler["milestones"] = [scaled(at, 1) for at in scheduler["milestones"]]
    for hook in walk([stage.get("custom_hooks"), stage.get("added_hooks")]):
        if hook.get("type") == "DetectorEMAHook" and "momentum" in hook:
            hook["momentum"] = min(hook["momentum"] / factor, 0.5)
