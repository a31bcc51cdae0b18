"""Find and remove the flips in a config's training pipeline.

That pipeline alone decides whether images may be flipped: pseudo-labelling and the guard flip
images only if it does.
"""

from collections.abc import Collection

from mmuda.config.tree import Settings, short_type, walk


def flip_directions(cfg: Settings) -> list[str]:
    steps = (node for node in walk(cfg["train_dataloader"]) if short_type(node) == "RandomFlip")
    return sorted({direction for step in steps for direction in _probabilities(step)})


def flips_horizontally(cfg: Settings) -> bool:
    return "horizontal" in flip_directions(cfg)


def remove_flips(cfg: Settings, directions: Collection[str]) -> None:
    """Remove the directions but keep `RandomFlip`, since later steps may read its `flip` entry."""
    for step in walk([cfg["train_dataloader"], cfg.get("train_pipeline")]):
        if short_type(step) == "RandomFlip":
            kept = {name: p for name, p in _probabilities(step).items() if name not in directions}
            if kept.keys() != _probabilities(step).keys():
                step.update(prob=list(kept.values()) or 0.0, direction=list(kept) or "horizontal")


def _probabilities(step: Settings) -> dict[str, float]:
    """Each direction's probability, if above 0. mmcv divides a single `prob` among them evenly."""
    directions, prob = step.get("direction", "horizontal"), step.get("prob") or 0
    directions = [directions] if isinstance(directions, str) else directions
    each = prob if isinstance(prob, list) else [prob / len(directions)] * len(directions)
    return {direction: p for direction, p in zip(directions, each, strict=True) if p}
