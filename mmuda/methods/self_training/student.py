"""A student learns from boxes that a teacher, or a labeller, finds in the target's images."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, Literal, NamedTuple

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import print_log
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import box_iou

from mmuda.errors import UserError
from mmuda.methods.self_training.augmentation import StrongView, with_colours_of
from mmuda.methods.self_training.distillation import can_distil, distillation_losses
from mmuda.models.adapter import Adapter, Losses, reusing

_SAME_OBJECT_IOU = 0.5


class _Lesson(NamedTuple):
    """Both domains' strong views in one batch, the source's first."""

    pixels: Tensor
    samples: list[DetDataSample]
    sources: int
    teacher_maps: Sequence[Tensor]


@MODELS.register_module()
class SelfTraining(Adapter):
    """The teacher is the stage's `DetectorEMAHook` average, and sees the target unaugmented.

    Its boxes that score over `threshold` are pseudo-labels, and join any that the target's data set
    has; with None, the teacher isn't asked. Detectors score on different scales, so `threshold` can
    be "calibrated": the score above which the starting detector has `boxes_per_object` detections
    for each labelled object of the source.

    With `soft`, a two-stage student follows the teacher's outputs instead, and the pseudo-labels
    only steer the sampling; other detectors always learn from boxes.
    A `recolour` share of the source's images first take the colour statistics of a target image.
    """

    def __init__(
        self,
        detector: BaseDetector,
        threshold: float | Literal["calibrated"] | None,
        source_view: Mapping[str, Any],
        target_view: Mapping[str, Any],
        soft: bool = False,
        recolour: float = 0.0,
        boxes_per_object: float = 0.75,
    ) -> None:
        super().__init__(detector)
        if getattr(detector, "with_mask", False):
            raise UserError("Self-training learns from boxes alone. Remove the mask head.")
        self.threshold, self.recolour = threshold, recolour
        self.boxes_per_object = boxes_per_object
        if threshold == "calibrated":
            self.register_buffer("calibrated", torch.tensor(0.0))  # Checkpoints keep it.
        elif isinstance(threshold, str):
            raise ValueError(f"threshold is '{threshold}', and not a score, 'calibrated' or None")
        self.views = StrongView(**source_view), StrongView(**target_view)
        self.soft = soft and threshold is not None and can_distil(detector)
        self._teacher: list[Any] = []  # In a list, so that it is neither trained nor saved twice.

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"joint": self.detector}

    def use_average(self, average: nn.Module) -> None:
        self._teacher = [average]

    @torch.no_grad()
    def calibrate(self, source_batches: Iterator[dict[str, Any]]) -> None:
        if self.threshold != "calibrated":
            return
        scores, objects = [torch.zeros(1)], 0
        for batch in source_batches:
            objects += sum(len(sample.gt_instances) for sample in batch["data_samples"])
            scores += [found.scores.cpu() for found in self._detect(batch)[0]]
        ranked = torch.cat(scores).sort(descending=True).values
        kept = min(max(round(self.boxes_per_object * objects), 1), len(ranked) - 1)
        self.calibrated.fill_(ranked[kept])
        print_log(f"The threshold for pseudo-labels is {self.calibrated:.3f}", "current")

    def prepare(self, *batches: dict[str, Any]) -> Any:
        source, target = batches
        teacher_maps = () if self.threshold is None else self._label(target)
        recoloured = [
            with_colours_of(image, other) if random.random() < self.recolour else image
            for image, other in zip(source["inputs"], cycle(target["inputs"]))
        ]
        inputs = [*map(self.views[0], recoloured), *map(self.views[1], target["inputs"])]
        samples = [*source["data_samples"], *target["data_samples"]]
        batch = self.data_preprocessor(dict(inputs=inputs, data_samples=samples), True)
        return _Lesson(batch["inputs"], batch["data_samples"], len(source["inputs"]), teacher_maps)

    def losses(self, lesson: _Lesson) -> Losses:
        pixels, samples, sources, teacher_maps = lesson
        boxes = [len(sample.gt_instances) for sample in samples[sources:]]
        count = {"target_boxes": torch.tensor(boxes).float()}
        if not self.soft:
            return self.detector.loss(pixels, samples) | count
        maps = self.detector.extract_feat(pixels)
        with self.reusing([level[:sources] for level in maps]):
            losses = self.detector.loss(pixels[:sources], samples[:sources])
        # The teacher's maps must line up with the student's, which the source's may have padded.
        taught = [_fit(level, own) for level, own in zip(teacher_maps, maps, strict=True)]
        target = [level[sources:] for level in maps]
        soft = distillation_losses(self.detector, target, self.teacher, taught, samples[sources:])
        return losses | soft | count

    @property
    def teacher(self) -> Any:
        if not self._teacher:
            raise UserError("A teacher is an average: add DetectorEMAHook to the stage's hooks.")
        return self._teacher[0].eval()

    @torch.no_grad()
    def _label(self, target: dict[str, Any]) -> Sequence[Tensor]:
        """Add the teacher's boxes to the target's samples, and return its feature maps."""
        detections, maps = self._detect(target)
        threshold = self.calibrated if self.threshold == "calibrated" else self.threshold
        for sample, found in zip(target["data_samples"], detections, strict=True):
            confident = found[found.scores > threshold]
            sample.gt_instances = _joined(sample.gt_instances, confident.cpu())
        return maps

    def _detect(self, batch: dict[str, Any]) -> tuple[list[InstanceData], Sequence[Tensor]]:
        """The teacher's detections in a batch, and its feature maps."""
        blank = [DetDataSample(metainfo=sample.metainfo) for sample in batch["data_samples"]]
        weak = self.data_preprocessor(dict(inputs=batch["inputs"], data_samples=blank), False)
        maps = self.teacher.extract_feat(weak["inputs"])
        with reusing(self.teacher, maps):
            results = self.teacher.predict(weak["inputs"], weak["data_samples"], rescale=False)
        return [result.pred_instances for result in results], maps


def _joined(given: InstanceData, found: InstanceData) -> InstanceData:
    boxes = get_box_tensor(given.bboxes)
    has_area = (found.bboxes[:, 2:] - found.bboxes[:, :2] > 1).all(1)
    new = has_area & (box_iou(found.bboxes, boxes) < _SAME_OBJECT_IOU).all(1)
    return InstanceData(
        bboxes=torch.cat([boxes, found.bboxes[new].float()]),
        labels=torch.cat([given.labels, found.labels[new]]),
    )


def _fit(level: Tensor, like: Tensor) -> Tensor:
    return nn.functional.pad(
        level, (0, like.shape[3] - level.shape[3], 0, like.shape[2] - level.shape[2])
    )
