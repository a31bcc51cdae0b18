"""Joint training of a detector and discriminators behind gradient reversal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mmdet.models import BaseDetector
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.config import Settings
from mmuda.models.adapter import Adapter, DomainBatch, Images, Losses
from mmuda.models.discriminators import DomainHead, build_heads
from mmuda.models.domain_losses import TARGET
from mmuda.models.means import mean_inside_images, mean_or_zero
from mmuda.models.roi_vectors import best_rois
from mmuda.models.taps import tapping


@MODELS.register_module()
class JointAdversarial(Adapter):
    """The sum of the labelled domains' detection losses, and each head's mean loss on all domains.

    Args:
        heads: `DomainHead` arguments by name. A detector's own context heads count too.
        proposals: How many of each image's best proposals the RoI heads see.
        consistency: The weight of DA-Faster's L1 term between the outputs of the heads named
            "image" and "instance". Its gradient is not reversed.
        weighted: Whether an image's detection loss is multiplied by its `loss_weight`.
        keep_heads: Whether the heads start from the previous stage's weights.
    """

    def __init__(
        self,
        detector: BaseDetector,
        heads: Mapping[str, Any],
        proposals: int = 256,
        consistency: float = 0.0,
        weighted: bool = False,
        keep_heads: bool = False,
    ) -> None:
        super().__init__(detector)
        own = build_heads(detector, heads)
        self.own_heads = nn.ModuleDict(own)
        context = detector.context.heads if hasattr(detector, "context") else {}
        self.heads: dict[str, DomainHead] = {**own, **context}
        self.taps = [head.tap for head in self.heads.values() if head.tap]
        self.reads_rois = len(self.taps) < len(self.heads)
        self.proposals, self.consistency = proposals, consistency
        self.weighted, self.keep_heads = weighted, keep_heads
        if consistency and not {"image", "instance"} <= self.heads.keys():
            raise ValueError("consistency needs heads named 'image' and 'instance'")
        if weighted and context:
            raise ValueError("weighted takes images one by one, which a context can't")

    @classmethod
    def pop_critic_curves(cls, options: Settings, logged: dict[str, Any]) -> dict[str, Any]:
        keys = (f"loss_{name}" for name in (*options["heads"], "consistency"))
        return {key: logged.pop(key, ()) for key in keys}

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"joint": self}

    def start_from(self, earlier: Mapping[str, Tensor]) -> None:
        if self.keep_heads:
            self.load_state_dict(earlier, strict=False)

    def losses(self, batch: DomainBatch) -> Losses:
        detection, domain_losses = [], []
        domains = (batch.source, batch.target, *batch.others)
        for domain, images in enumerate(domains):
            whole = domain != TARGET or self.reads_rois
            maps: Sequence[Tensor] = ()
            with tapping(self.detector.backbone, self.taps, then_stop=not whole) as tapped:
                maps = self.detector.extract_feat(images.pixels)
            if domain != TARGET:
                detection += self._detection_losses(images, maps)
            domain_losses.append(self._domain_losses(tapped, maps, images, domain))
        return _sum([*detection, *((1 / len(domains), each) for each in domain_losses)])

    def _detection_losses(
        self, images: Images, maps: Sequence[Tensor]
    ) -> list[tuple[float, Losses]]:
        if not self.weighted:
            with self.reusing(maps):
                return [(1, self.detector.loss(*images))]
        losses = []
        for index, sample in enumerate(images.samples):
            with self.reusing([level[index, None] for level in maps]):
                loss = self.detector.loss(images.pixels[index, None], [sample])
            losses.append((sample.get("loss_weight", 1) / len(images.samples), loss))
        return losses

    def _domain_losses(
        self, tapped: Mapping[Any, Tensor], maps: Sequence[Tensor], images: Images, domain: int
    ) -> Losses:
        features = {name: tapped[head.tap] for name, head in self.heads.items() if head.tap}
        if self.reads_rois:
            rois = best_rois(self.detector, maps, images.samples, self.proposals)
            for name in self.heads.keys() - features.keys():
                features[name] = self.heads[name].read_rois(self.detector, rois)
        losses = {}
        for name, head in self.heads.items():
            logits = head.discriminator(head.reversal(features[name]))
            losses[f"loss_{name}"] = head.weight * _mean(head.loss(logits, domain), images)
        if self.consistency:
            per_pixel, per_roi = (
                self.heads[name].discriminator(features[name]).sigmoid()
                for name in ("image", "instance")
            )
            gaps = (per_roi - mean_inside_images(per_pixel, images.samples)[rois.image]).abs()
            losses["loss_consistency"] = self.consistency * _mean(gaps, images)
        return losses


def _sum(weighted: Iterable[tuple[float, Losses]]) -> Losses:
    """The weighted sum of each loss. mmdet also gives lists of losses, and accuracies."""
    total: dict[str, Any] = {}
    for weight, losses in weighted:
        for name, value in losses.items():
            if "loss" in name:
                parts = [value] if isinstance(value, Tensor) else value
                total[name] = total.get(name, 0) + weight * sum(part.mean() for part in parts)
    return total


def _mean(values: Tensor, images: Images) -> Tensor:
    if values.ndim == 3:
        values = mean_inside_images(values, images.samples)
    return mean_or_zero(values)
