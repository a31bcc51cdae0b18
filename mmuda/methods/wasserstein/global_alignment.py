"""Wasserstein alignment, Phase 1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.errors import UserError
from mmuda.models.adapter import DomainBatch, Images, Losses, TwoBackboneAdapter
from mmuda.models.means import mean_inside_images
from mmuda.models.taps import Tap, find_tap, tapping


class Features(NamedTuple):
    maps: list[Tensor]  # one (N, C, H, W) per critic
    samples: list[DetDataSample]

    def detach(self) -> Features:
        return Features([level.detach() for level in self.maps], self.samples)


@MODELS.register_module()
class GlobalAlignment(TwoBackboneAdapter):
    """Moves the detector's backbone until its target features look like the source's.

    Each of `taps`, a stride or a layer's name, gets a `critic`.
    """

    def __init__(
        self, detector: BaseDetector, critic: dict[str, Any], taps: Sequence[int | str]
    ) -> None:
        super().__init__(detector, trained=["backbone"])
        self.taps = [find_tap(self.source_backbone, where) for where in taps]
        self.critics = nn.ModuleList(
            MODELS.build(critic, default_args=dict(in_channels=tap.channels)) for tap in self.taps
        )
        if not reaches_trainable_weights(detector.backbone, self.taps):
            raise UserError(
                "Global alignment has nothing to train: the backbone is frozen up to the feature "
                "map that it aligns. Lower stages.global_align.model.backbone.frozen_stages, or "
                "choose a later map in stages.global_align.adapter.taps."
            )

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"critic": self.critics, "backbone": self.detector.backbone}

    def features(self, batch: DomainBatch) -> tuple[Features, Features]:
        with torch.no_grad():
            source = self._features(self.source_backbone, batch.source)
        return source, self.target_features(batch)

    def target_features(self, batch: DomainBatch) -> Features:
        return self._features(self.detector.backbone, batch.target)

    def critic_loss(self, source: Features, target: Features) -> Losses:
        distance = self._score(source) - self._score(target.detach())
        return {"loss_critic": -distance, "distance": distance.detach()}

    def alignment_loss(self, target: Features) -> Losses:
        return {"loss_alignment": -self._score(target)}

    def _features(self, backbone: nn.Module, images: Images) -> Features:
        with tapping(backbone, self.taps, then_stop=True) as maps:
            backbone(images.pixels)
        return Features([maps[tap] for tap in self.taps], images.samples)

    def _score(self, features: Features) -> Tensor:
        scores = [
            mean_inside_images(critic(level), features.samples)
            for critic, level in zip(self.critics, features.maps, strict=True)
        ]
        return torch.stack(scores).mean()


def reaches_trainable_weights(backbone: nn.Module, taps: Sequence[Tap]) -> bool:
    with tapping(backbone, taps, then_stop=True) as maps:
        backbone(torch.zeros(1, 3, 256, 256))
    return any(level.requires_grad for level in maps.values())
