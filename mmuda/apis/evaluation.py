"""`mmuda eval`: score an exported detector on labelled images."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mmuda.config import detection_cap
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.errors import report_problems
from mmuda.evaluation import ImageResult, Scores, coco_ap
from mmuda.files import StrPath
from mmuda.inference.export import CONFIG_FILE
from mmuda.inference.exported import ExportedDetector


def evaluate(
    model: StrPath,
    data: StrPath,
    *,
    classes: Sequence[str] | None = None,
    device: str | None = None,
) -> Scores:
    """COCO's AP on labelled images. `classes` replaces the class mapping of the run."""
    detector = ExportedDetector(model, device=device)
    spec = detector.spec
    stored = ClassMap(spec.class_groups or detector.classes)
    groups = (ClassMap.parse(classes) if classes else stored).in_order(detector.classes).groups
    dataset = LabelledImages(str(data), groups, pipeline=spec.exact_pipeline, test_mode=True)
    print(f"scoring {len(dataset)} images in {dataset.origin}", file=sys.stderr)
    report_problems(dataset.problems, dataset.notes)
    detected = detector.detect((dataset[index] for index in range(len(dataset))), len(dataset))
    results = [ImageResult.of(sample.instances, detections) for sample, detections in detected]
    max_objects = max(sum(not box["ignore_flag"] for box in result.truth) for result in results)
    if (cap := detection_cap(spec.model)) and max_objects > cap:
        print(
            f"note: an image has {max_objects} boxes, but the detector gives at most {cap}. "
            f"Raise max_per_img in {Path(model, CONFIG_FILE)}.",
            file=sys.stderr,
        )
    return coco_ap(results, detector.classes)
