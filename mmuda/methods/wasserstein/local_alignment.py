"""Wasserstein alignment, Phase 2."""

from typing import Any

import torch
from mmdet.models import BaseDetector, RPNHead
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.errors import UserError
from mmuda.methods.wasserstein.global_alignment import Features
from mmuda.models.adapter import DomainBatch, Images, Losses, TwoBackboneAdapter
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.means import mean_or_zero


def has_plain_rpn(model: dict[str, Any]) -> bool:
    """Whether `LocalAlignment` can adapt the detector of this config. It can't adapt one-stage
    detectors, nor the proposals of Cascade RPN, Guided Anchoring or Sparse R-CNN."""
    head = model.get("rpn_head")
    kind = head and MMDET_MODELS.get(head["type"])
    return isinstance(kind, type) and issubclass(kind, RPNHead)


@MODELS.register_module()
class LocalAlignment(TwoBackboneAdapter):
    """Aligns the two domains' best `proposals` per image in the RPN that they share.

    The critic's RoI maps are pooled from the RPN's hidden layer. Pooled from the frozen backbones,
    they would give the loss no weight to reach.
    """

    def __init__(self, detector: BaseDetector, critic: dict[str, Any], proposals: int = 32) -> None:
        super().__init__(detector, trained=["rpn_head", "roi_head"])
        rpn = getattr(detector, "rpn_head", None)
        if not isinstance(rpn, RPNHead) or not hasattr(detector, "roi_head"):
            raise UserError(
                f"Local alignment trains a region proposal network, and {type(detector).__name__} "
                "has no plain one. Run global alignment alone: set stages.local_align=None."
            )
        self.critic = MODELS.build(critic, default_args=dict(in_channels=rpn.feat_channels))
        self.reversal = GradientReversal()
        self.extractor = GatherRoIExtractor.like(detector.roi_head, rpn.feat_channels)
        self.proposal_cfg = ConfigDict(detector.test_cfg.rpn, max_per_img=proposals)

    def optimized_parts(self) -> dict[str, nn.Module]:
        rpn, roi_head = self.detector.rpn_head, self.detector.roi_head
        return {
            "alignment": nn.ModuleDict({"critic": self.critic, "rpn_head": rpn}),
            "detection": nn.ModuleDict({"rpn_head": rpn, "roi_head": roi_head}),
        }

    @torch.no_grad()
    def features(self, batch: DomainBatch) -> tuple[Features, Features]:
        return (
            self._features(self.source_backbone, batch.source),
            self._features(self.detector.backbone, batch.target),
        )

    def critic_loss(self, source: Features, target: Features) -> Losses:
        """Descending it widens the critic's estimate and, reversed, narrows it in the RPN."""
        distance = self._score(source) - self._score(target)
        return {"loss_critic": -distance, "distance": distance.detach()}

    def detection_loss(self, images: Images, features: Features) -> Losses:
        with self.reusing(features.maps):
            return self.detector.loss(images.pixels, images.samples)

    def _features(self, backbone: nn.Module, images: Images) -> Features:
        maps = backbone(images.pixels)
        return Features(
            self.detector.neck(maps) if self.detector.with_neck else maps, images.samples
        )

    def _score(self, features: Features) -> Tensor:
        rpn = self.detector.rpn_head
        hidden = [rpn.rpn_conv(level).relu() for level in features.maps]
        with torch.no_grad():
            proposals = rpn.predict_by_feat(
                [rpn.rpn_cls(level) for level in hidden],
                [rpn.rpn_reg(level) for level in hidden],
                batch_img_metas=[sample.metainfo for sample in features.samples],
                cfg=self.proposal_cfg,
            )
        rois = bbox2roi([image.bboxes for image in proposals])
        scores = self.critic(
            self.reversal(self.extractor(hidden[: self.extractor.num_inputs], rois))
        )
        return mean_or_zero(scores)
