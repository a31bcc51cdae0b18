"""The flips of a config's training pipeline.

The pipeline is the one place that says whether images may be flipped. The labeller and the guard
flip only if it does.
"""

from collections.abc import Collection

from mmuda.config.tree import Settings, short_type, walk


def flip_directions(cfg: Settings) -> list[str]:
    steps = (node for node in walk(cfg["train_dataloader"]) if short_type(node) == "RandomFlip")
    return sorted({direction for step in steps for direction in _probabilities(step)})


def flips_horizontally(cfg: Settings) -> bool:
    return "horizontal" in flip_directions(cfg)


def remove_flips(cfg: Settings, directions: Collection[str]) -> None:
    """The step itself stays, since later ones may read the `flip` entry that it writes."""
    for step in walk([cfg["train_dataloader"], cfg.get("train_pipeline")]):
        if short_type(step) == "RandomFlip":
            kept = {name: p for name, p in _probabilities(step).items() if name not in directions}
            if kept.keys() != _probabilities(step).keys():
                step.update(prob=list(kept.values()) or 0.0, direction=list(kept) or "horizontal")


def _probabilities(step: Settings) -> dict[str, float]:
    """By direction, without those that never happen. One number is shared among all directions."""
    directions, prob = step.get("direction", "horizontal"), step.get("prob") or 0
    directions = [directions] if isinstance(directions, str) else directions
    each = prob if isinstance(prob, list) else [prob / len(directions)] * len(directions)
    return {direction: p for direction, p in zip(directions, each, strict=True) if p}
