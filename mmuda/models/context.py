"""Strong-Weak's context: discriminators' hidden vectors join every RoI's features."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.errors import UserError
from mmuda.models.discriminators import box_head, build_heads
from mmuda.models.taps import Tap


@MODELS.register_module(name="WithContext")
def with_context(
    context: Mapping[str, Any], detector_type: str = "FasterRCNN", **detector_cfg: Any
) -> BaseDetector:
    """The mmdet detector itself, with the domain heads in `context` attached to its box head."""
    detector = MODELS.build(dict(type=detector_type, **detector_cfg))
    detector.context = Context(detector, context)
    return detector


class Context(nn.Module):
    """Adds a linear map of the context to the box head's outputs.

    That equals widening its last layers by concatenation, and lets plain checkpoints load.
    """

    def __init__(self, detector: BaseDetector, heads: Mapping[str, Any]) -> None:
        super().__init__()
        last, built = box_head(detector), build_heads(detector, heads)
        if last is not detector.roi_head.bbox_head or not all(h.tap for h in built.values()):
            raise UserError("Context needs one box head, and heads that tap the backbone.")
        self.heads = nn.ModuleDict(built)
        self.sizes = [last.fc_cls.out_features, last.fc_reg.out_features]
        width = sum(head.discriminator.context_channels for head in built.values())
        self.weight = nn.Parameter(torch.zeros(sum(self.sizes), width))

        self._maps: dict[str, Tensor] = {}
        for name, head in built.items():
            assert head.tap is not None
            tapped = detector.backbone.get_submodule(head.tap.module)
            tapped.register_forward_hook(partial(self._keep_map, name, head.tap))
        detector.roi_head.bbox_roi_extractor.register_forward_pre_hook(self._keep_images)
        last.register_forward_hook(self._add_context)

    def _keep_map(self, name: str, tap: Tap, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        # Detached: through here the detection loss trains the discriminators, not the backbone.
        self._maps[name] = tap.pick(output).detach()

    def _keep_images(self, _extractor: nn.Module, inputs: tuple[Any, Tensor]) -> None:
        self._image_of_roi = inputs[1][:, 0].long()

    def _add_context(self, _head: nn.Module, _inputs: Any, outputs: Any) -> tuple[Tensor, ...]:
        heads: Any = self.heads.items()
        vectors = torch.cat([head.discriminator.context(self._maps[n]) for n, head in heads], 1)
        shifts = nn.functional.linear(vectors, self.weight)[self._image_of_roi].split(self.sizes, 1)
        return tuple(output + shift for output, shift in zip(outputs, shifts, strict=True))
