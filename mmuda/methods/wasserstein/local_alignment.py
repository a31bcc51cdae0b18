"""Phase 2 (Algorithm 1): align RoI features through gradient reversal, with frozen backbones."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import torch
from mmdet.models import BaseDetector, RPNHead
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.registry import LOOPS, MODELS
from torch import Tensor, nn

from mmuda.config import Settings
from mmuda.engine.stage.loops import AdaptationLoop, LogVars
from mmuda.errors import UserError
from mmuda.methods.wasserstein.base import Features, WassersteinAdapter
from mmuda.models.adapter import DomainBatch, Images
from mmuda.models.fast.roi_extractor import GatherRoIExtractor
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.means import mean_or_zero


@LOOPS.register_module()
class LocalAlignmentLoop(AdaptationLoop):
    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """Move the critic and the RPN against each other, then keep the heads detecting."""
        features = [self.model.features(batch) for batch in self.draw(batches)]
        critic_losses = starmap(self.model.critic_loss, features)  # Equations 6 and 7
        detection_losses = (self.model.detection_loss(source) for source, _ in features)
        return self.step("alignment", critic_losses) | self.step("detection", detection_losses)


@MODELS.register_module()
class LocalAlignment(WassersteinAdapter):
    """Aligns the two domains' best `proposals` per image in the RPN that they share.

    The critic's RoI features are pooled from the RPN's hidden layer. If they were pooled from the
    frozen backbones, the loss would reach no trainable weight.
    """

    def __init__(self, detector: BaseDetector, critic: Settings, proposals: int = 32) -> None:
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

    @classmethod
    def missing_part(cls, model: Settings) -> str | None:
        """One-stage detectors lack it, and so do Cascade RPN, Guided Anchoring and Sparse R-CNN."""
        kind = (head := model.get("rpn_head")) and MMDET_MODELS.get(head["type"])
        return None if isinstance(kind, type) and issubclass(kind, RPNHead) else "plain RPN"

    def optimized_parts(self) -> dict[str, nn.Module]:
        rpn, roi_head = self.detector.rpn_head, self.detector.roi_head
        return {
            "alignment": nn.ModuleDict({"critic": self.critic, "rpn_head": rpn}),
            "detection": nn.ModuleDict({"rpn_head": rpn, "roi_head": roi_head}),
        }

    @torch.no_grad()
    def features(self, batch: DomainBatch) -> tuple[Features, Features]:
        source = self._features(self.source_backbone, batch.source)
        return source, self._features(self.detector.backbone, batch.target)

    def detection_loss(self, source: Features) -> Any:
        with self.reusing(source.maps):
            return self.detector.loss(None, source.samples)

    def _features(self, backbone: nn.Module, images: Images) -> Features:
        maps = backbone(images.pixels)
        maps = self.detector.neck(maps) if self.detector.with_neck else maps
        return Features(maps, images.samples)

    def mean_score(self, features: Features) -> Tensor:
        """Its gradient reaches the critic as it is, and the RPN reversed."""
        rpn = self.detector.rpn_head
        hidden = [rpn.rpn_conv(level).relu() for level in features.maps]
        with torch.no_grad():
            outputs = [[layer(level) for level in hidden] for layer in (rpn.rpn_cls, rpn.rpn_reg)]
            metas = [sample.metainfo for sample in features.samples]
            proposals = rpn.predict_by_feat(*outputs, batch_img_metas=metas, cfg=self.proposal_cfg)
        rois = bbox2roi([image.bboxes for image in proposals])
        roi_features = self.extractor(hidden[: self.extractor.num_inputs], rois)
        return mean_or_zero(self.critic(self.reversal(roi_features)))
