"""Train the labeller: a detector's heads on the cached feature maps of a frozen backbone."""

import math
import random
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.registry import LOOPS, MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmuda.engine.stage.loops import AdaptationLoop, LogVars
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.inference.predictor import Predictor
from mmuda.models.adapter import Adapter, Losses
from mmuda.models.dinov2 import PATCH

_Example = tuple[Tensor, InstanceData]  # One image's (C, h, w) feature map, and its boxes.


@LOOPS.register_module()
class LabellerLoop(AdaptationLoop):
    """The first `warmup_iters` iterations train on the source alone. The rest are `rounds` rounds
    on the source and on the target, with pseudo-labels from the heads as the round began."""

    positive_options = ("rounds",)

    def __init__(
        self,
        runner: StageTrainer,
        dataloader: Any,
        max_iters: int,
        warmup_iters: int,
        rounds: int,
        val_interval: int | None = None,
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval)
        self.warmup_iters = warmup_iters
        self.round_iters = max(math.ceil((max_iters - warmup_iters) / rounds), 1)

    def update(self, batches: Iterator[Any]) -> LogVars:
        model, since_warmup = self.model, self.iter - self.warmup_iters
        if since_warmup >= 0 and since_warmup % self.round_iters == 0:
            model.renew_teacher()
        target = map(model.pseudo_labelled, self.target_batches)
        halves = self.draw(batches), self.draw(batches if since_warmup < 0 else target)
        return self.step("joint", (model.losses(a + b) for a, b in zip(*halves, strict=True)))

    def prepare(self, source: Any) -> Any:
        return self.model.labelled(source)


@MODELS.register_module()
class Labeller(Adapter):
    """The backbone sees each image whole and unchanged, so its feature maps can be cached.
    Augmentation is applied to those maps instead.

    Args:
        zoom: The range of factors by which a feature map is resized.
        crop: The rows and columns of tokens to which it is then cropped.
        threshold: The score above which the teacher's detections are pseudo-labels. The teacher is
            a copy of the heads, made by `renew_teacher`.
        dropout: The share of channels that are dropped from the target's feature maps.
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
    def pseudo_labelled(self, batch: dict[str, Any]) -> list[_Example]:
        examples, teacher = [], self.teacher.eval()
        for tokens, sample in self._encode(batch):
            features = teacher.neck([tokens[None]])
            [detections] = Predictor(teacher).predict_features(features, [sample])
            dropped = nn.functional.dropout2d(tokens[None], self.dropout)[0]
            examples.append((dropped, detections[detections.scores > self.threshold]))
        return examples

    def losses(self, examples: Sequence[_Example]) -> Losses:
        maps, samples = zip(*(self._augment(*example) for example in examples), strict=True)
        batch = torch.stack(maps).contiguous(memory_format=torch.channels_last)
        with self.reusing(self.detector.neck([batch])):
            return dict(self.detector.loss(None, list(samples)))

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
        top = random.randint(0, max(tall - rows, 0))
        left = random.randint(0, max(wide - columns, 0))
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
