"""COCO's AP, computed by pycocotools on ids of our own, so a file's ids can't affect it."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, TypedDict

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


@dataclass
class ImageResult:
    """One image's true boxes (mmdet's `instances`) and detections. Boxes are x1, y1, x2, y2."""

    truth: Sequence[Mapping[str, Any]]
    boxes: list[list[float]]
    scores: list[float]
    labels: list[int]

    @classmethod
    def of(cls, sample: Mapping[str, Any]) -> "ImageResult":
        found = sample["pred_instances"]
        return cls(
            sample["instances"], *(found[key].tolist() for key in ("bboxes", "scores", "labels"))
        )


class Scores(TypedDict):
    """In percent. `per_class` is AP50; a class with no true box has None and is in no mean."""

    ap50: float
    ap: float
    per_class: dict[str, float | None]


def coco_ap(results: Sequence[ImageResult], classes: Sequence[str]) -> Scores:
    truth, detections = [], []
    for image, result in enumerate(results):
        truth += [
            _annotation(image, box["bbox_label"], box["bbox"], iscrowd=int(box["ignore_flag"]))
            for box in result.truth
        ]
        detections += [
            _annotation(image, label, box, score=score)
            for box, score, label in zip(result.boxes, result.scores, result.labels, strict=True)
        ]
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _index(truth, len(results), len(classes)),
            _index(detections, len(results), len(classes)),
            "bbox",
        )
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [max(100, *(len(result.scores) for result in results))]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"][..., 0, 0]  # (IoU, recall, class)
    scored = precision[0, 0] >= 0
    return Scores(
        ap50=float(precision[0][:, scored].mean()),
        ap=float(precision[:, :, scored].mean()),
        per_class={
            name: float(precision[0, :, label].mean()) if scored[label] else None
            for label, name in enumerate(classes)
        },
    )


def _annotation(image: int, label: int, box: Sequence[float], **extra: float) -> dict[str, Any]:
    x1, y1, x2, y2 = box
    bbox = [x1, y1, x2 - x1, y2 - y1]
    return dict(image_id=image, category_id=label, bbox=bbox, area=bbox[2] * bbox[3], **extra)


def _index(annotations: list[dict[str, Any]], images: int, classes: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        # From 1: pycocotools takes a match with id 0 for a miss.
        "annotations": [dict(entry, id=index) for index, entry in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
