"""The metrics that configs name."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from mmuda.evaluation.average_precision import ImageResult, coco_ap
from mmuda.evaluation.voc import MODES, voc_ap50

# Where metrics keep AP50, and the factor that makes it a percentage.
_AP50_KEYS = {"coco/ap50": 1, "coco/bbox_mAP_50": 100, "pascal_voc/AP50": 100}


@METRICS.register_module()
class DetectionAP(BaseMetric):
    """COCO's AP50 and AP, in percent, of a `LabelledImages` data set."""

    default_prefix = "coco"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [ImageResult.of(s["instances"], s["pred_instances"]) for s in data_samples]

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        assert self.dataset_meta is not None
        scores = coco_ap(results, self.dataset_meta["classes"])
        per_class = {
            f"ap50/{name}": ap for name, ap in scores["per_class"].items() if ap is not None
        }
        return {"ap50": scores["ap50"], "ap": scores["ap"], **per_class}


@METRICS.register_module()
class VOCAP(DetectionAP):
    """VOC's all-point and 11-point AP50, in percent, of a `LabelledImages` data set."""

    default_prefix = "voc"

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        assert self.dataset_meta is not None
        classes = enumerate(self.dataset_meta["classes"])
        scored = {name: ap for label, name in classes if (ap := voc_ap50(results, label))}
        means = {f"ap50_{mode}": mean(ap[mode] for ap in scored.values()) for mode in MODES}
        return means | {f"ap50_{m}/{name}": scored[name][m] for m in MODES for name in scored}


def ap50_of(metrics: Mapping[str, float]) -> float | None:
    """AP50 in percent, from the results of our metric or of one of mmdet's."""
    return next((metrics[key] * scale for key, scale in _AP50_KEYS.items() if key in metrics), None)
