"""Pascal VOC's AP50, with its box sizes + 1, for comparison with older papers."""

from collections.abc import Sequence

import numpy as np
from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default

from mmuda.evaluation.average_precision import ImageResult

MODES = {"all_points": "area", "11_points": "11points"}


def voc_ap50(results: Sequence[ImageResult], label: int) -> dict[str, float] | None:
    """One class's AP in percent under each of `MODES`, or None if it has no true box."""
    scores, hits, misses, objects = [], [], [], 0
    for result in results:
        detections = np.column_stack([np.reshape(result.boxes, (-1, 4)), result.scores])
        detections = detections[np.equal(result.labels, label)]
        truth, ignored = (_boxes(result, label, ignored) for ignored in (False, True))
        hit, miss = tpfp_default(detections, truth, ignored, 0.5, use_legacy_coordinate=True)
        scores += list(detections[:, 4])
        hits += list(hit[0])
        misses += list(miss[0])
        objects += len(truth)
    if not objects:
        return None
    order = np.argsort(np.negative(scores), kind="stable")
    true, false = (np.array(counts, float)[order].cumsum() for counts in (hits, misses))
    recall, precision = true / objects, true / np.maximum(true + false, 1)
    return {
        name: 100 * float(average_precision(recall, precision, mode))
        for name, mode in MODES.items()
    }


def _boxes(result: ImageResult, label: int, ignored: bool) -> np.ndarray:
    wanted = (label, ignored)
    boxes = [
        box["bbox"] for box in result.truth if (box["bbox_label"], box["ignore_flag"]) == wanted
    ]
    return np.reshape(boxes, (-1, 4))
