"""COCO's AP, from faster-coco-eval. We number the boxes, so a label file's ids can't affect it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

Annotation = dict[str, Any]
# The keys under which metrics report AP50, and the factor that makes each a percentage.
_AP50_KEYS = {"coco/ap50": 1, "coco/bbox_mAP_50": 100, "pascal_voc/AP50": 100}


@dataclass
class ImageResult:
    """One image's ground truth (mmdet's `instances`) and detections. Boxes are x1, y1, x2, y2."""

    truth: Sequence[Mapping[str, Any]]
    boxes: list[list[float]]
    scores: list[float]
    labels: list[int]

    @classmethod
    def of(cls, truth: Sequence[Mapping[str, Any]], detections: Any) -> ImageResult:
        return cls(truth, *(detections[key].tolist() for key in ("bboxes", "scores", "labels")))


class Scores(TypedDict):
    """In percent. `per_class` is AP50, or None for a class without boxes, which the means omit."""

    ap50: float
    ap: float
    per_class: dict[str, float | None]


@METRICS.register_module()
class DetectionAP(BaseMetric):
    """COCO's AP50 and AP, in percent, on a `LabelledImages` data set."""

    default_prefix = "coco"
    dataset_meta: dict[str, Any]

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [ImageResult.of(s["instances"], s["pred_instances"]) for s in data_samples]

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        scores = coco_ap(results, self.dataset_meta["classes"])
        per_class = {f"ap50/{n}": ap for n, ap in scores["per_class"].items() if ap is not None}
        return {"ap50": scores["ap50"], "ap": scores["ap"], **per_class}


def ap50_of(metrics: Mapping[str, float]) -> float | None:
    """AP50 in percent, from the results of `DetectionAP` or of one of mmdet's metrics."""
    return next((metrics[key] * scale for key, scale in _AP50_KEYS.items() if key in metrics), None)


def coco_ap(results: Sequence[ImageResult], classes: Sequence[str]) -> Scores:
    """Unlike in COCO's own protocol, an image's detections are not limited to 100."""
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
    # (class, IoU, recall). Without any ground truth, the means are NaN.
    scored = np.stack(list(precisions.values()) or [np.full((1, 1), np.nan)])
    per_class: dict[str, float | None] = dict.fromkeys(classes)
    per_class |= {name: float(precision[0].mean()) for name, precision in precisions.items()}
    return Scores(ap50=float(scored[:, 0].mean()), ap=float(scored.mean()), per_class=per_class)


def _precision(truth: list[Annotation], detections: list[Annotation]) -> np.ndarray:
    """One class's precision in percent, (IoU thresholds, recall levels).

    Classes are evaluated one at a time, since COCOeval would visit every image for every class.
    """
    images = {entry["image_id"] for entry in (*truth, *detections)}
    evaluation = COCOeval_faster(_as_coco(truth, images), _as_coco(detections, images), "bbox")
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.params.maxDets = [len(detections) + 1]
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * np.asarray(evaluation.eval["precision"])[:, :, 0, 0, 0]


def _annotation(image: int, box: Sequence[float], **extra: float) -> Annotation:
    x1, y1, x2, y2 = box
    bbox = [x1, y1, x2 - x1, y2 - y1]
    return dict(image_id=image, category_id=0, bbox=bbox, area=bbox[2] * bbox[3], **extra)


def _as_coco(annotations: list[Annotation], images: set[int]) -> COCO:
    # Ids start from 1, because COCOeval takes a match with id 0 for a miss.
    numbered = [dict(entry, id=index) for index, entry in enumerate(annotations, 1)]
    listed = [{"id": image} for image in images]
    return COCO({"images": listed, "categories": [{"id": 0}], "annotations": numbered})
