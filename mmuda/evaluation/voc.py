"""Pascal VOC's AP50, for comparison with older papers. VOC adds 1 to each side of a box."""

from collections.abc import Sequence
from statistics import mean

import numpy as np
from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default
from mmengine.registry import METRICS

from mmuda.evaluation.coco import DetectionAP, ImageResult

_MODES = {"all_points": "area", "11_points": "11points"}  # Our name for each, and mmdet's.


@METRICS.register_module()
class VOCAP(DetectionAP):
    """VOC's all-point and 11-point AP50, in percent, on a `LabelledImages` data set."""

    default_prefix = "voc"

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        classes = enumerate(self.dataset_meta["classes"])
        scored = {name: ap for label, name in classes if (ap := voc_ap50(results, label))}
        means = {f"ap50_{mode}": mean(ap[mode] for ap in scored.values()) for mode in _MODES}
        return means | {f"ap50_{m}/{name}": scored[name][m] for m in _MODES for name in scored}


def voc_ap50(results: Sequence[ImageResult], label: int) -> dict[str, float] | None:
    """One class's AP50 in percent for each kind of interpolation, or None if it has no box."""
    scores, true_positives, false_positives, objects = [], [], [], 0
    for result in results:
        detections = np.column_stack([np.reshape(result.boxes, (-1, 4)), result.scores])
        detections = detections[np.equal(result.labels, label)]
        boxes = [box for box in result.truth if box["bbox_label"] == label]
        truth = np.reshape([box["bbox"] for box in boxes if not box["ignore_flag"]], (-1, 4))
        ignored = np.reshape([box["bbox"] for box in boxes if box["ignore_flag"]], (-1, 4))
        [tp], [fp] = tpfp_default(detections, truth, ignored, 0.5, use_legacy_coordinate=True)
        scores += list(detections[:, 4])
        true_positives += list(tp)
        false_positives += list(fp)
        objects += len(truth)
    if not objects:
        return None
    order = np.argsort(np.negative(scores), kind="stable")
    tp, fp = np.array([true_positives, false_positives], float)[:, order].cumsum(axis=1)
    recall, precision = tp / objects, tp / np.maximum(tp + fp, 1)
    return {key: 100 * float(average_precision(recall, precision, _MODES[key])) for key in _MODES}
