"""Domain heads that are part of the detector: Strong-Weak's context, and HTCN's re-weighting."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.errors import UserError, some_of
from mmuda.models.discriminators import build_heads
from mmuda.models.roi_vectors import box_head
from mmuda.models.taps import Tap

# A feature map is scaled by base + slope * H, where H is the entropy of its discriminator's output.
_FAVOURING = {"certain": (2, -1), "uncertain": (1, 1)}


@MODELS.register_module(name="WithContext")
def with_context(
    context: Mapping[str, Any],
    detector_type: str = "FasterRCNN",
    reweighting: Mapping[str, str] | None = None,
    neutral_start: bool = False,
    **detector_cfg: Any,
) -> BaseDetector:
    """The mmdet detector itself, with the domain heads in `context` attached to its box head."""
    detector = MODELS.build(dict(type=detector_type, **detector_cfg))
    detector.context = Context(detector, context, reweighting or {}, neutral_start)
    return detector


class Context(nn.Module):
    """Adds a linear map of the heads' hidden vectors to the box head's outputs. That equals
    widening its last layers by concatenation, and lets plain checkpoints load.

    `reweighting` names the heads whose feature maps are scaled, in favour of the places where the
    discriminator is "certain" or "uncertain". With `neutral_start`, an undecided discriminator
    scales by 1, which a detector that is already trained needs.
    """

    def __init__(
        self,
        detector: BaseDetector,
        heads: Mapping[str, Any],
        reweighting: Mapping[str, str],
        neutral_start: bool,
    ) -> None:
        super().__init__()
        last, built = box_head(detector), build_heads(detector, heads)
        if last is not detector.roi_head.bbox_head or not all(h.tap for h in built.values()):
            raise UserError("Context needs one box head, and heads that tap the backbone.")
        if reweighting.keys() - built.keys() or set(reweighting.values()) - _FAVOURING.keys():
            raise ValueError(f"reweighting sets {some_of(built)} to {' or '.join(_FAVOURING)}")
        self.heads = nn.ModuleDict(built)
        self.reweighting, self.neutral_start = reweighting, neutral_start
        self.sizes = [last.fc_cls.out_features, last.fc_reg.out_features]
        width = sum(head.discriminator.context_channels for head in built.values())
        self.weight = nn.Parameter(torch.zeros(sum(self.sizes), width))

        self._maps: dict[Tap, Tensor] = {}
        for tap in dict.fromkeys(head.tap for head in built.values() if head.tap):
            tapped = detector.backbone.get_submodule(tap.module)
            tapped.register_forward_hook(partial(self._keep_and_reweight, tap))
        detector.roi_head.bbox_roi_extractor.register_forward_pre_hook(self._keep_images)
        last.register_forward_hook(self._add_context)

    def _keep_and_reweight(self, tap: Tap, _layer: nn.Module, _inputs: Any, output: Any) -> Any:
        # Detach, so that the context's gradient trains the discriminators and not the backbone.
        features = tap.pick(output)
        self._maps[tap] = features.detach()
        for name, favoured in self.reweighting.items():
            if self.heads[name].tap == tap:
                features = features * self._factor(name, favoured, tap).to(features.dtype)
        if tap.level is None:
            return features
        return tuple(features if level == tap.level else each for level, each in enumerate(output))

    @torch.no_grad()
    def _factor(self, name: str, favoured: str, tap: Tap) -> Tensor:
        head: Any = self.heads[name]
        probability = head.discriminator(self._maps[tap]).sigmoid()
        entropy = torch.special.entr(probability) + torch.special.entr(1 - probability)
        base, slope = _FAVOURING[favoured]
        undecided = base + slope * math.log(2) if self.neutral_start else 1
        factor: Tensor = (base + slope * entropy) / undecided
        return factor[:, None] if factor.ndim == 3 else factor[:, None, None, None]

    def _keep_images(self, _extractor: nn.Module, inputs: tuple[Any, Tensor]) -> None:
        self._image_of_roi = inputs[1][:, 0].long()

    def vectors(self) -> Tensor:
        """(N, width), for the images that the backbone saw last."""
        heads: Any = self.heads.values()
        return torch.cat([head.discriminator.context(self._maps[head.tap]) for head in heads], 1)

    def _add_context(self, _head: nn.Module, _inputs: Any, outputs: Any) -> tuple[Tensor, ...]:
        shifts = nn.functional.linear(self.vectors(), self.weight)[self._image_of_roi]
        pairs = zip(outputs, shifts.split(self.sizes, 1), strict=True)
        return tuple(output + shift for output, shift in pairs)
