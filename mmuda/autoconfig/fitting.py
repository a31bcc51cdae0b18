"""Fit a new detector's image scale, anchors and cap on detections to the source's boxes.

Each moves in coarse steps, and only when the data need it: a config's own values are well tried.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from mmdet.registry import TASK_UTILS

from mmuda.autoconfig.image_scale import longer_side, rescale, zoom_of
from mmuda.config import Settings, detection_cap, plain, short_type, walk
from mmuda.datasets.sampling import objects_in
from mmuda.errors import UserError, some_of

_SAMPLED_IMAGES = 5000
# The sides of a box, in pixels after resizing.
_LOST, _SMALL, _AMPLE = 8, 12, 32
_LONGEST_SIDE = 2048
_WASTEFUL_ZOOM = 2.5
_MATCHING_IOU, _ENOUGH_MATCHED, _WORTH_MOVING = 0.4, 0.75, 0.05
# For the ratios of height to width: a factor, and a power that spreads them.
_SHAPE_MOVES = ((1, 1), (1, 2), (0.5, 1), (2, 1), (0.25, 1), (4, 1))


@dataclass
class SourceBoxes:
    sizes: np.ndarray  # (N, 2): each box's width and height
    image_sizes: np.ndarray  # (N, 2): those of its image
    most_per_image: int

    @classmethod
    def of(cls, dataset: Any) -> SourceBoxes:
        rows, most = [], 0
        for index in range(0, len(dataset), math.ceil(len(dataset) / _SAMPLED_IMAGES)):
            image = dataset.get_data_info(index)
            boxes = [box["bbox"] for box in objects_in(dataset, index)]
            rows += [(*box, image["width"], image["height"]) for box in boxes]
            most = max(most, len(boxes))
        table = np.array(rows or [(0, 0, _AMPLE, _AMPLE, 1, 1)], dtype=float)
        return cls(table[:, 2:4] - table[:, :2], table[:, 4:], most)

    def resized(self, settings: Settings) -> np.ndarray:
        return self.sizes * zoom_of(settings["test_pipeline"], self.image_sizes)

    def side(self, settings: Settings, quantile: float) -> float:
        return float(np.quantile(np.sqrt(self.resized(settings).prod(axis=1)), quantile))

    def zoom(self, settings: Settings) -> float:
        return float(np.median(zoom_of(settings["test_pipeline"], self.image_sizes)))


def fit_scale(settings: Settings, boxes: SourceBoxes) -> None:
    """Grow while resizing loses small boxes; shrink while it only enlarges ample ones."""
    side = longer_side(settings["test_pipeline"])
    if side is None or any("input_size" in node for node in walk(settings["model"])):  # SSD
        return
    small, typical = boxes.side(settings, 0.25), boxes.side(settings, 0.5)
    zoom, factor = boxes.zoom(settings), 1.0
    for larger in (1.5, 2, 3, 4):
        loses_detail = small * factor < _SMALL and zoom * factor < 1
        if (loses_detail or typical * factor < _SMALL) and side * larger <= _LONGEST_SIDE:
            factor = larger
    for smaller in (0.5, 0.25):
        if factor <= 1 and zoom * factor > _WASTEFUL_ZOOM and small * smaller >= _AMPLE:
            factor = smaller
    if factor != 1:
        rescale(settings, factor)


def check_boxes_survive(settings: Settings, boxes: SourceBoxes, source: object) -> None:
    typical, side = boxes.side(settings, 0.5), longer_side(settings["test_pipeline"])
    if side and typical < _LOST and (zoom := boxes.zoom(settings)) < 1:
        needed = 32 * math.ceil(side * _SMALL / typical / 32)
        raise UserError(
            f"Resizing to {side} pixels would shrink most boxes of {source} below {_LOST} pixels "
            f"(the median, from {typical / zoom:.1f} to {typical:.1f}), too small to detect. Add "
            f"--cfg-options image_size={needed}, which takes more memory and time, or cut the "
            "images into tiles."
        )


def fit_anchors(settings: Settings, boxes: SourceBoxes, *, move: bool = True) -> str | None:
    """Move the anchors by octaves if they miss many boxes. Returns a line about them."""
    model = settings["model"]
    generators = [node["anchor_generator"] for node in walk(model) if "anchor_generator" in node]
    assigners = {short_type(node) for node in walk(model.get("train_cfg"))}
    # Other assigners take the nearest anchors, whatever their overlap.
    if len(generators) != 1 or assigners.isdisjoint({"MaxIoUAssigner", "GridAssigner"}):
        return None
    [generator], sizes = generators, boxes.resized(settings)
    sizes = sizes[:: math.ceil(len(sizes) / _SAMPLED_IMAGES)]
    own = best = _matched(generator, sizes)
    if move and own < _ENOUGH_MATCHED:
        chosen = generator
        # The smallest moves come first, and a larger one must be worth it.
        for shape, size in product(_SHAPE_MOVES, (1, 0.5, 2, 0.25, 4)):
            moved = _moved(generator, size, shape)
            if (share := _matched(moved, sizes)) > best + _WORTH_MOVING:
                chosen, best = moved, share
        generator.update(chosen)
    sides = np.sqrt(_anchor_sizes(generator).prod(axis=1))
    ratios = generator["ratios"] if short_type(generator) == "AnchorGenerator" else ()
    return (
        f"anchors: {sides.min():.0f} to {sides.max():.0f} pixels"
        + (f", ratios {some_of(f'{ratio:g}' for ratio in ratios)}" if ratios else "")
        + f"; they match {best:.0%} of the source's boxes"
        + (f" (the config's own: {own:.0%})" if best != own else "")
    )


def fit_cap(settings: Settings, boxes: SourceBoxes) -> None:
    """Let the detector find every object of the densest image, with room to spare."""
    model = settings["model"]
    if boxes.most_per_image <= (detection_cap(model) or math.inf):
        return
    cap = 100 * math.ceil(1.5 * boxes.most_per_image / 100)
    test_cfg, train_cfg = model.get("test_cfg") or {}, model.get("train_cfg") or {}
    proposing = [test_cfg.get("rpn"), *(node.get("rpn_proposal") for node in walk(train_cfg))]
    least = dict(max_per_img=cap, num_queries=cap, num_proposals=cap, topk=cap, nms_pre=2 * cap)
    for node in (model, model.get("rpn_head") or {}, *walk(test_cfg)):
        _raise_to(node, least)
    for node in filter(None, proposing):  # Many proposals are duplicates, or background.
        _raise_to(node, dict(max_per_img=3 * cap, nms_pre=3 * cap))


def _raise_to(node: Settings, least: dict[str, int]) -> None:
    node.update({key: least[key] for key in least if 0 < (node.get(key) or 0) < least[key]})


def _moved(generator: Settings, size: float, shape: tuple[float, int]) -> Settings:
    moved = plain(generator)
    if short_type(moved) == "YOLOAnchorGenerator":
        moved["base_sizes"] = (np.array(moved["base_sizes"]) * size).tolist()
    elif short_type(moved) == "AnchorGenerator":
        key = "scales" if moved.get("scales") else "octave_base_scale"
        moved[key] = (np.array(moved[key]) * size).tolist()
        factor, spread = shape
        moved["ratios"] = [factor * ratio**spread for ratio in moved["ratios"]]
    return moved


def _anchor_sizes(generator: Settings) -> np.ndarray:
    corners = np.concatenate([level.numpy() for level in TASK_UTILS.build(generator).base_anchors])
    return corners[:, 2:] - corners[:, :2]


def _matched(generator: Settings, sizes: np.ndarray) -> float:
    """The share of boxes that overlap some anchor well, were the two centred on each other."""
    anchors = _anchor_sizes(generator)
    shared = np.minimum(sizes[:, None], anchors).prod(axis=2)
    overlaps = shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)
    return float((overlaps.max(axis=1) >= _MATCHING_IOU).mean())
