"""What the two phases share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self

from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from torch import Tensor

from mmuda.config import Settings
from mmuda.models.adapter import Adapter, Losses


class Features(NamedTuple):
    maps: Sequence[Tensor]  # Each is (N, C, H, W).
    samples: list[DetDataSample]

    def detach(self) -> Features:
        return Features([level.detach() for level in self.maps], self.samples)


class WassersteinAdapter(Adapter):
    """The source goes through a frozen backbone of its own, and the target through the detector's.

    Only the detector's modules in `trained` learn, and what its config freezes stays frozen.
    """

    needs_trained_detector = True

    def __init__(self, detector: BaseDetector, trained: Sequence[str]) -> None:
        super().__init__(detector)
        detector.eval()  # Some backbones apply `frozen_stages` only when their mode is set.
        for name, weight in detector.named_parameters():
            weight.requires_grad &= name.partition(".")[0] in trained
        self.source_backbone = deepcopy(detector.backbone).requires_grad_(False)

    @classmethod
    def pop_critic_curves(cls, options: Settings, logged: dict[str, Any]) -> dict[str, Any]:
        # mmengine smooths only what is called a loss, so the logged `distance` is noisier.
        distance = [(iteration, -loss) for iteration, loss in logged.pop("loss_critic", ())]
        return dict(distance=distance, loss_alignment=logged.pop("loss_alignment", ()))

    @abstractmethod
    def mean_score(self, features: Features) -> Tensor:
        """The critic's mean output on one domain's features."""

    def critic_loss(self, source: Features, target: Features) -> Losses:
        """-W, so that descending it maximises the critic's estimate (Equations 4 and 6)."""
        distance = self.mean_score(source) - self.mean_score(target)
        return {"loss_critic": -distance, "distance": distance.detach()}

    def start_from(self, earlier: Mapping[str, Tensor]) -> None:
        """Keep Phase 1's source backbone. Phase 1 itself starts with two equal backbones."""
        prefix = "source_backbone."
        kept = {key.removeprefix(prefix): earlier[key] for key in earlier if key.startswith(prefix)}
        self.source_backbone.load_state_dict(kept or self.detector.backbone.state_dict())

    def train(self, mode: bool = True) -> Self:
        """The backbones and the neck stay in eval mode, so that their BN statistics stay fixed."""
        self.training = mode
        fixed = (self.source_backbone, self.detector.backbone, getattr(self.detector, "neck", None))
        for module in (*self.children(), *self.detector.children()):
            if module is not self.detector and module not in fixed:
                module.train(mode)
        return self
