"""The adapter that trains the student on labels and pseudo-labels together."""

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
from mmuda.inference.predictor import Predictor
from mmuda.methods.self_training.augmentation import StrongAugmentation, transfer_colours
from mmuda.methods.self_training.distillation import can_distil, distillation_losses
from mmuda.models.adapter import Adapter, Losses

_SAME_OBJECT_IOU = 0.5


class _StudentBatch(NamedTuple):
    """Both domains' augmented images in one batch. The first `sources` are the source's."""

    pixels: Tensor
    samples: list[DetDataSample]
    sources: int
    teacher_maps: Sequence[Tensor]


@MODELS.register_module()
class SelfTraining(Adapter):
    """The teacher is the stage's `DetectorEMAHook`, and sees the target without strong
    augmentation.

    Args:
        threshold: The teacher's detections above this score become pseudo-labels, beside any that
            the target's data set has. With None, there is no teacher. Detectors score on different
            scales, so it can also be "calibrated".
        boxes_per_object: A calibrated threshold is the score above which the starting detector has
            this many detections for each labelled object of the source.
        source_view, target_view: The options of each domain's `StrongAugmentation`.
        soft: Whether a two-stage student follows the teacher's outputs, so that the pseudo-labels
            only steer the sampling. Other detectors always learn from the boxes.
        recolour: The share of source images that first get a target image's colour statistics.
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
        self.augmentations = StrongAugmentation(**source_view), StrongAugmentation(**target_view)
        self.soft = soft and threshold is not None and can_distil(detector)
        self._teacher: list[Any] = []  # In a list, so that it is neither trained nor saved twice.

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"joint": self.detector}

    def use_ema(self, ema: nn.Module) -> None:
        self._teacher = [ema]

    def calibrate(self, source_batches: Iterator[dict[str, Any]]) -> None:
        if self.threshold != "calibrated":
            return
        scores, objects = [torch.zeros(1)], 0
        for batch in source_batches:
            objects += sum(len(sample.gt_instances) for sample in batch["data_samples"])
            detections, _ = Predictor(self.teacher).predict(batch["inputs"], batch["data_samples"])
            scores += [image.scores.cpu() for image in detections]
        ranked = torch.cat(scores).sort(descending=True).values
        kept = min(max(round(self.boxes_per_object * objects), 1), len(ranked) - 1)
        self.calibrated.fill_(ranked[kept])
        print_log(f"The threshold for pseudo-labels is {self.calibrated:.3f}", "current")

    def prepare(self, *batches: dict[str, Any]) -> Any:
        source, target = batches
        teacher_maps = () if self.threshold is None else self._add_pseudo_labels(target)
        transferred = [
            transfer_colours(image, other) if random.random() < self.recolour else image
            for image, other in zip(source["inputs"], cycle(target["inputs"]))
        ]
        inputs = [
            *map(self.augmentations[0], transferred),
            *map(self.augmentations[1], target["inputs"]),
        ]
        samples = [*source["data_samples"], *target["data_samples"]]
        batch = self.data_preprocessor(dict(inputs=inputs, data_samples=samples), True)
        return _StudentBatch(batch["inputs"], batch["data_samples"], len(transferred), teacher_maps)

    def losses(self, batch: _StudentBatch) -> Losses:
        pixels, samples, sources, teacher_maps = batch
        boxes = [len(sample.gt_instances) for sample in samples[sources:]]
        count = {"target_boxes": torch.tensor(boxes).float()}
        if not self.soft:
            return {**self.detector.loss(pixels, samples), **count}
        maps = self.detector.extract_feat(pixels)
        with self.reusing([level[:sources] for level in maps]):
            losses = self.detector.loss(pixels[:sources], samples[:sources])
        # The student's batch may have more padding than the teacher's, for the source's images.
        padded = [_pad_like(level, own) for level, own in zip(teacher_maps, maps, strict=True)]
        target = [level[sources:] for level in maps]
        soft = distillation_losses(self.detector, target, self.teacher, padded, samples[sources:])
        return {**losses, **soft, **count}

    @property
    def teacher(self) -> Any:
        if not self._teacher:
            raise UserError("A mean teacher is an EMA: add DetectorEMAHook to the stage's hooks.")
        return self._teacher[0].eval()

    def _add_pseudo_labels(self, target: dict[str, Any]) -> Sequence[Tensor]:
        """Add the teacher's confident detections to the samples, and return its feature maps."""
        detections, maps = Predictor(self.teacher).predict(target["inputs"], target["data_samples"])
        threshold = self.calibrated if self.threshold == "calibrated" else self.threshold
        for sample, image in zip(target["data_samples"], detections, strict=True):
            confident = image[image.scores > threshold].cpu()
            sample.gt_instances = _merge_boxes(sample.gt_instances, confident)
        return maps


def _merge_boxes(given: InstanceData, detections: InstanceData) -> InstanceData:
    boxes = get_box_tensor(given.bboxes)
    has_area = (detections.bboxes[:, 2:] - detections.bboxes[:, :2] > 1).all(1)
    new = has_area & (box_iou(detections.bboxes, boxes) < _SAME_OBJECT_IOU).all(1)
    return InstanceData(
        bboxes=torch.cat([boxes, detections.bboxes[new].float()]),
        labels=torch.cat([given.labels, detections.labels[new]]),
    )


def _pad_like(level: Tensor, like: Tensor) -> Tensor:
    rows, columns = like.shape[2] - level.shape[2], like.shape[3] - level.shape[3]
    return nn.functional.pad(level, (0, columns, 0, rows))
