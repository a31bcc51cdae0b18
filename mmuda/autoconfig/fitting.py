"""Fit a new detector's image size, anchors and detection limit to the source's boxes.

Each changes in coarse steps, and only if the data need it, since a config's own values are well
tested. The "size" of a box is the square root of its area, in pixels after resizing.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from mmdet.registry import TASK_UTILS

from mmuda.autoconfig.image_scale import longer_side, rescale, resize_factors
from mmuda.config import Settings, detection_cap, plain, short_type, walk
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.datasets.sampling import objects_in
from mmuda.errors import UserError, some_of

_MAX_SAMPLES = 5000
_TINY_BOX, _SMALL_BOX, _LARGE_BOX = 8, 12, 32  # A box below the first is too small to detect.
_MAX_IMAGE_SIDE, _MAX_UPSCALING = 2048, 2.5
_ANCHOR_IOU, _ENOUGH_RECALL, _MIN_RECALL_GAIN = 0.4, 0.75, 0.05
# The changes to try, smallest first. Each aspect ratio r becomes factor * r**power.
_RATIO_CHANGES = ((1, 1), (1, 2), (0.5, 1), (2, 1), (0.25, 1), (4, 1))
_SCALE_CHANGES = (1, 0.5, 2, 0.25, 4)


class SourceBoxes:
    """The sizes of the boxes in an evenly spaced sample of the source's images."""

    def __init__(self, dataset: LabelledImages) -> None:
        rows, self.max_per_image = [], 0
        for index in range(0, len(dataset), math.ceil(len(dataset) / _MAX_SAMPLES)):
            image, boxes = dataset.get_data_info(index), objects_in(dataset, index)
            rows += [(*box["bbox"], image["width"], image["height"]) for box in boxes]
            self.max_per_image = max(self.max_per_image, len(boxes))
        table = np.array(rows or [(0, 0, _LARGE_BOX, _LARGE_BOX, 1, 1)], dtype=float)
        self.shapes, self.image_shapes = table[:, 2:4] - table[:, :2], table[:, 4:]

    def resized(self, cfg: Settings) -> np.ndarray:
        """(N, 2): each box's width and height after the test pipeline."""
        return np.asarray(self.shapes * resize_factors(cfg["test_pipeline"], self.image_shapes))

    def size(self, cfg: Settings, quantile: float) -> float:
        return float(np.quantile(np.sqrt(self.resized(cfg).prod(axis=1)), quantile))

    def zoom(self, cfg: Settings) -> float:
        """The median factor by which the test pipeline resizes the images."""
        return float(np.median(resize_factors(cfg["test_pipeline"], self.image_shapes)))


def fit_to_source(
    cfg: Settings, source: LabelledImages, image_size: object, options: Sequence[str], trained: bool
) -> list[str]:
    """Change `cfg` in place, and return lines that describe the result.

    Args:
        image_size: The longer side that the user asked for, or None.
        options: The keys of `--cfg-options`. Whatever they set is left alone.
        trained: Whether the detector has weights already. Only `image_size` then changes it.
    """

    def may_change(*words: str) -> bool:
        return not trained and not any(word in key for key in options for word in words)

    boxes, old_side = SourceBoxes(source), longer_side(cfg["test_pipeline"])
    if image_size is not None:
        if type(image_size) is not int or image_size < 32 or old_side is None:
            raise UserError(
                f"image_size={image_size}: give the longer side in pixels, at least 32, "
                "for a detector whose test_pipeline has a Resize step."
            )
        rescale(cfg, image_size / old_side)
    elif old_side and may_change("pipeline"):
        _fit_image_size(cfg, boxes, old_side)
    if cfg["val_dataloader"]:
        cfg["val_dataloader"]["dataset"]["pipeline"] = plain(cfg["test_pipeline"])

    side, median = longer_side(cfg["test_pipeline"]), boxes.size(cfg, 0.5)
    if side and median < _TINY_BOX and (zoom := boxes.zoom(cfg)) < 1:
        needed = 32 * math.ceil(side * _SMALL_BOX / median / 32)
        raise UserError(
            f"Resizing to {side} pixels would shrink most boxes of {source.origin} below "
            f"{_TINY_BOX} pixels (the median, from {median / zoom:.1f} to {median:.1f}), too small "
            f"to detect. Add --cfg-options image_size={needed}, which takes more memory and time, "
            "or cut the images into tiles."
        )
    anchor_notes = _fit_anchors(cfg["model"], boxes.resized(cfg), may_change("anchor_generator"))
    if may_change("max_per_img", "num_queries", "num_proposals"):
        _fit_detection_limit(cfg["model"], boxes.max_per_image)

    scale = f"longer side up to {side}" if side else "not resized"
    scale += f" (the config's own: {old_side})" if side != old_side else ""
    limit = detection_cap(cfg["model"]) or "any number"
    return [
        f"image size: {scale}; the source's median box is then {median:.0f} pixels",
        *anchor_notes,
        f"detections per image: {limit}; the source has up to {boxes.max_per_image}",
    ]


def _fit_image_size(cfg: Settings, boxes: SourceBoxes, side: int) -> None:
    """Enlarge the images while boxes are small. Shrink them while large boxes are upscaled."""
    if any("input_size" in node for node in walk(cfg["model"])):  # A fixed size, as SSD has.
        return
    quartile, median = boxes.size(cfg, 0.25), boxes.size(cfg, 0.5)
    zoom, factor = boxes.zoom(cfg), 1.0
    for larger in (1.5, 2, 3, 4):
        loses_detail = quartile * factor < _SMALL_BOX and zoom * factor < 1
        if (loses_detail or median * factor < _SMALL_BOX) and side * larger <= _MAX_IMAGE_SIDE:
            factor = larger
    for smaller in (0.5, 0.25):
        if factor <= 1 and zoom * factor > _MAX_UPSCALING and quartile * smaller >= _LARGE_BOX:
            factor = smaller
    if factor != 1:
        rescale(cfg, factor)


def _fit_anchors(model: Settings, boxes: np.ndarray, may_change: bool) -> list[str]:
    """Scale the anchors by powers of 2 if they miss many `boxes`, (N, 2) widths and heights.

    Returns a line about the anchors, or none if the detector doesn't match them by IoU.
    """
    generators = [node["anchor_generator"] for node in walk(model) if "anchor_generator" in node]
    assigners = {short_type(node) for node in walk(model.get("train_cfg"))}
    if len(generators) != 1 or assigners.isdisjoint({"MaxIoUAssigner", "GridAssigner"}):
        return []
    [generator], boxes = generators, boxes[:: math.ceil(len(boxes) / _MAX_SAMPLES)]
    old_recall = recall = _anchor_recall(generator, boxes)
    if may_change and recall < _ENOUGH_RECALL:
        original = plain(generator)
        for (factor, power), scale in product(_RATIO_CHANGES, _SCALE_CHANGES):
            candidate = _changed_anchors(original, scale, factor, power)
            if (new_recall := _anchor_recall(candidate, boxes)) > recall + _MIN_RECALL_GAIN:
                generator.update(candidate)
                recall = new_recall
    sizes = np.sqrt(_anchor_shapes(generator).prod(axis=1))
    ratios = generator["ratios"] if short_type(generator) == "AnchorGenerator" else ()
    return [
        f"anchors: {sizes.min():.0f} to {sizes.max():.0f} pixels"
        + (f", ratios {some_of(f'{ratio:g}' for ratio in ratios)}" if ratios else "")
        + f"; they match {recall:.0%} of the source's boxes"
        + (f" (the config's own: {old_recall:.0%})" if recall != old_recall else "")
    ]


def _changed_anchors(generator: Settings, scale: float, factor: float, power: int) -> Settings:
    changed: Settings = plain(generator)
    if short_type(changed) == "YOLOAnchorGenerator":
        changed["base_sizes"] = (np.array(changed["base_sizes"]) * scale).tolist()
    elif short_type(changed) == "AnchorGenerator":
        key = "scales" if changed.get("scales") else "octave_base_scale"
        changed[key] = (np.array(changed[key]) * scale).tolist()
        changed["ratios"] = [factor * ratio**power for ratio in changed["ratios"]]
    return changed


def _anchor_shapes(generator: Settings) -> np.ndarray:
    """(A, 2): the width and height of each base anchor of each level."""
    corners = np.concatenate(TASK_UTILS.build(generator).base_anchors)
    return np.asarray(corners[:, 2:] - corners[:, :2])


def _anchor_recall(generator: Settings, boxes: np.ndarray) -> float:
    """The fraction of boxes that have a high IoU with some anchor that is centred on them."""
    anchors = _anchor_shapes(generator)
    intersection = np.minimum(boxes[:, None], anchors).prod(axis=2)
    iou = intersection / (boxes.prod(axis=1)[:, None] + anchors.prod(axis=1) - intersection)
    return float((iou.max(axis=1) >= _ANCHOR_IOU).mean())


def _fit_detection_limit(model: Settings, max_objects: int) -> None:
    """Let the detector output every object of the most crowded image, with room to spare."""

    def raise_to(node: Settings, minima: dict[str, int]) -> None:
        node.update({key: minima[key] for key in minima if 0 < (node.get(key) or 0) < minima[key]})

    if max_objects <= (detection_cap(model) or math.inf):
        return
    cap = 100 * math.ceil(1.5 * max_objects / 100)
    test_cfg, train_cfg = model.get("test_cfg") or {}, model.get("train_cfg") or {}
    minima = dict(max_per_img=cap, num_queries=cap, num_proposals=cap, topk=cap, nms_pre=2 * cap)
    for node in (model, model.get("rpn_head") or {}, *walk(test_cfg)):
        raise_to(node, minima)
    proposal_cfgs = [test_cfg.get("rpn"), *(node.get("rpn_proposal") for node in walk(train_cfg))]
    for node in filter(None, proposal_cfgs):  # Many proposals are duplicates, or background.
        raise_to(node, dict(max_per_img=3 * cap, nms_pre=3 * cap))
