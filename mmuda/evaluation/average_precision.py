"""COCO's AP, computed by faster-coco-eval on ids of our own, so a file's ids can't affect it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

Annotation = dict[str, Any]


@dataclass
class ImageResult:
    """One image's true boxes (mmdet's `instances`) and detections. Boxes are x1, y1, x2, y2."""

    truth: Sequence[Mapping[str, Any]]
    boxes: list[list[float]]
    scores: list[float]
    labels: list[int]

    @classmethod
    def of(cls, truth: Sequence[Mapping[str, Any]], detections: Any) -> ImageResult:
        return cls(truth, *(detections[key].tolist() for key in ("bboxes", "scores", "labels")))


class Scores(TypedDict):
    """In percent. `per_class` is AP50; a class with no true box has None and is in no mean."""

    ap50: float
    ap: float
    per_class: dict[str, float | None]


def coco_ap(results: Sequence[ImageResult], classes: Sequence[str]) -> Scores:
    """Every detection counts, however many an image has."""
    truth: defaultdict[int, list[Annotation]] = defaultdict(list)
    detections: defaultdict[int, list[Annotation]] = defaultdict(list)
    for image, result in enumerate(results):
        for box in result.truth:
            crowd = int(box["ignore_flag"])
            truth[box["bbox_label"]].append(_annotation(image, box["bbox"], iscrowd=crowd))
        for corners, score, label in zip(result.boxes, result.scores, result.labels, strict=True):
            detections[label].append(_annotation(image, corners, score=score))
    precisions = {
        name: _precision(truth[label], detections[label])
        for label, name in enumerate(classes)
        if not all(box["iscrowd"] for box in truth[label])
    }
    # (class, IoU, recall). With no true box at all, the means are NaN.
    scored = np.stack(list(precisions.values()) or [np.full((1, 1), np.nan)])
    return Scores(
        ap50=float(scored[:, 0].mean()),
        ap=float(scored.mean()),
        per_class={
            name: float(precisions[name][0].mean()) if name in precisions else None
            for name in classes
        },
    )


def _precision(truth: list[Annotation], detections: list[Annotation]) -> np.ndarray:
    """One class's, as (IoU, recall). Given all classes, COCOeval visits each image for each."""
    images = {entry["image_id"] for entry in (*truth, *detections)}
    evaluation = COCOeval_faster(_index(truth, images), _index(detections, images), "bbox")
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.params.maxDets = [len(detections) + 1]
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * evaluation.eval["precision"][:, :, 0, 0, 0]


def _annotation(image: int, box: Sequence[float], **extra: float) -> Annotation:
    x1, y1, x2, y2 = box
    bbox = [x1, y1, x2 - x1, y2 - y1]
    return dict(image_id=image, category_id=0, bbox=bbox, area=bbox[2] * bbox[3], **extra)


def _index(annotations: list[Annotation], images: set[int]) -> COCO:
    # Ids start from 1, because COCOeval takes a match with id 0 for a miss.
    numbered = [dict(entry, id=index) for index, entry in enumerate(annotations, 1)]
    listed = [{"id": image} for image in images]
    return COCO({"images": listed, "categories": [{"id": 0}], "annotations": numbered})
