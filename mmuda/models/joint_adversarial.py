"""Joint training of a detector and discriminators behind gradient reversal."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import BaseDetector
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.models.adapter import Adapter, DomainBatch, Images, Losses
from mmuda.models.discriminators import DomainHead, box_head, build_heads
from mmuda.models.padding import mean_inside_images
from mmuda.models.taps import Tap, tapping


class _Tapped(NamedTuple):
    features: dict[Tap | None, Tensor]  # Under None, the RoIs' vectors.
    image_of_roi: Tensor | None


@MODELS.register_module()
class JointAdversarial(Adapter):
    """The source's detection loss, plus each domain head's loss on both domains.

    `heads` are `DomainHead` arguments by name; a detector's context heads count too. RoI heads
    see each image's best `proposals`. `consistency` weighs the gap between the verdicts of the
    heads named "image" and "instance"; its gradient is not reversed.
    """

    def __init__(
        self,
        detector: BaseDetector,
        heads: Mapping[str, Any],
        proposals: int = 256,
        consistency: float = 0.0,
    ) -> None:
        super().__init__(detector)
        own = build_heads(detector, heads)
        self.own_heads = nn.ModuleDict(own)
        context = detector.context.heads if hasattr(detector, "context") else {}
        self.heads: dict[str, DomainHead] = {**own, **context}
        self.taps = [head.tap for head in self.heads.values() if head.tap]
        self.reads_rois = len(self.taps) < len(self.heads)
        self.proposals = proposals
        self.consistency = consistency
        if consistency and not {"image", "instance"} <= self.heads.keys():
            raise ValueError("consistency needs heads named 'image' and 'instance'")

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"joint": self}

    def losses(self, batch: DomainBatch) -> Losses:
        source, maps = self._read(batch.source, whole=True)
        with self.reusing(maps):
            losses = self.detector.loss(*batch.source)
        target, _ = self._read(batch.target, whole=self.reads_rois)
        on_source = self._domain_losses(source, batch.source, is_target=False)
        on_target = self._domain_losses(target, batch.target, is_target=True)
        return losses | {name: (on_source[name] + on_target[name]) / 2 for name in on_source}

    def _read(self, images: Images, *, whole: bool) -> tuple[_Tapped, Sequence[Tensor]]:
        maps: Sequence[Tensor] = ()
        with tapping(self.detector.backbone, self.taps, then_stop=not whole) as tapped:
            maps = self.detector.extract_feat(images.pixels)
        features: dict[Tap | None, Tensor] = {tap: tapped[tap] for tap in self.taps}
        image_of_roi = None
        if self.reads_rois:
            features[None], image_of_roi = self._roi_vectors(maps, images)
        return _Tapped(features, image_of_roi), maps

    def _roi_vectors(self, maps: Sequence[Tensor], images: Images) -> tuple[Tensor, Tensor]:
        rpn, vectors = self.detector.rpn_head, []
        with torch.no_grad():
            proposals = rpn.predict_by_feat(
                *rpn(maps),
                batch_img_metas=[sample.metainfo for sample in images.samples],
                cfg=ConfigDict(self.detector.test_cfg.rpn, max_per_img=self.proposals),
            )
        classifier = box_head(self.detector).fc_cls
        with classifier.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0])):
            self.detector.roi_head(maps, proposals, images.samples)
        counts = torch.tensor([len(image) for image in proposals], device=maps[0].device)
        return vectors[0], torch.repeat_interleave(counts)

    def _domain_losses(self, tapped: _Tapped, images: Images, *, is_target: bool) -> Losses:
        losses = {}
        for name, head in self.heads.items():
            logits = head.discriminator(head.reversal(tapped.features[head.tap]))
            losses[f"loss_{name}"] = head.weight * _mean(head.loss(logits, is_target), images)
        if self.consistency:
            per_pixel, per_roi = (
                head.discriminator(tapped.features[head.tap]).sigmoid()
                for head in (self.heads["image"], self.heads["instance"])
            )
            per_image = mean_inside_images(per_pixel, images.samples)
            gaps = (per_roi - per_image[tapped.image_of_roi]).abs()
            losses["loss_consistency"] = self.consistency * _mean(gaps, images)
        return losses


def _mean(values: Tensor, images: Images) -> Tensor:
    if values.ndim == 3:
        values = mean_inside_images(values, images.samples)
    return values.sum() / max(len(values), 1)
