"""Train a detector's heads on a frozen backbone's features, first on the source, then on both."""

import math
import random
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmuda.models.adapter import Adapter, Losses, reusing
from mmuda.models.dinov2 import PATCH

_Example = tuple[Tensor, InstanceData]  # One image's (C, h, w) map, and its boxes.


@MODELS.register_module()
class Labeller(Adapter):
    """The backbone sees each image whole and unchanged, so that it can keep its maps. The maps are
    then stretched by a factor within `zoom`, cut to `crop` tokens (rows, columns) and, with
    `flip`, flipped.

    Once `renew_teacher` has been called, a copy of the heads labels the target at `threshold`.
    The heads then learn from those maps with a `dropout` share of their channels missing.
    """

    def __init__(
        self,
        detector: BaseDetector,
        zoom: Sequence[float],
        crop: Sequence[int],
        threshold: float,
        dropout: float = 0.0,
        flip: bool = True,
    ) -> None:
        super().__init__(detector)
        self.zoom, self.crop, self.threshold, self.dropout = zoom, crop, threshold, dropout
        self.flip = flip
        self.teacher = deepcopy(detector, {id(detector.backbone): None}).requires_grad_(False)

    def optimized_parts(self) -> dict[str, nn.Module]:
        heads = {name: part for name, part in self.detector.named_children() if name != "backbone"}
        return {"joint": nn.ModuleDict(heads)}

    def renew_teacher(self) -> None:
        self.teacher.load_state_dict(self.detector.state_dict(), strict=False)

    def labelled(self, batch: dict[str, Any]) -> list[_Example]:
        return [(tokens, sample.gt_instances) for tokens, sample in self._encode(batch)]

    @torch.no_grad()
    def self_labelled(self, batch: dict[str, Any]) -> list[_Example]:
        examples, teacher = [], self.teacher.eval()
        for tokens, sample in self._encode(batch):
            with reusing(teacher, teacher.neck([tokens[None]])):
                found = teacher.predict(None, [sample], rescale=False)[0].pred_instances
            examples.append(
                (
                    nn.functional.dropout2d(tokens[None], self.dropout)[0],
                    found[found.scores > self.threshold],
                )
            )
        return examples

    def losses(self, examples: Sequence[_Example]) -> Losses:
        maps, samples = zip(*(self._augment(*example) for example in examples), strict=True)
        batch = torch.stack(maps).contiguous(memory_format=torch.channels_last)
        with self.reusing(self.detector.neck([batch])):
            return self.detector.loss(None, list(samples))

    def _encode(self, batch: dict[str, Any]) -> list[tuple[Tensor, DetDataSample]]:
        encoded = []
        for image, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
            one = self.data_preprocessor(dict(inputs=[image], data_samples=[sample]), False)
            encoded.append((self.detector.backbone(one["inputs"])[0][0], one["data_samples"][0]))
        return encoded

    def _augment(self, tokens: Tensor, truth: InstanceData) -> tuple[Tensor, DetDataSample]:
        zoom = math.exp(random.uniform(*map(math.log, self.zoom)))
        stretch = math.exp(random.uniform(-0.15, 0.15))
        height, width = tokens.shape[1:]
        tall, wide = max(round(height * zoom * stretch), 1), max(round(width * zoom / stretch), 1)
        tokens = nn.functional.interpolate(tokens[None], (tall, wide), mode="bilinear")[0]
        boxes = truth.bboxes * truth.bboxes.new_tensor([wide / width, tall / height] * 2)

        rows, columns = self.crop
        top, left = (
            random.randint(0, max(tall - rows, 0)),
            random.randint(0, max(wide - columns, 0)),
        )
        tokens = tokens[:, top : top + rows, left : left + columns]
        shape = (PATCH * tokens.shape[1], PATCH * tokens.shape[2])
        boxes = boxes - PATCH * boxes.new_tensor([left, top] * 2)
        boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(shape[::-1] * 2))
        if self.flip and random.random() < 0.5:
            tokens, boxes = tokens.flip(2), bbox_flip(boxes, shape)

        sample = DetDataSample(metainfo=dict(img_shape=shape, pad_shape=shape))
        visible = (boxes[:, 2:] - boxes[:, :2] > 2).all(1)
        sample.gt_instances = InstanceData(bboxes=boxes[visible], labels=truth.labels[visible])
        padding = (0, columns - tokens.shape[2], 0, rows - tokens.shape[1])
        return nn.functional.pad(tokens, padding), sample
