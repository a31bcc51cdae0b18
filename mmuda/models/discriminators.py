"""Domain discriminators, and the head that ties one to a tap, a reversal and a loss."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.roi_vectors import RoIs, box_head
from mmuda.models.taps import find_tap

ROI = "roi"


class _Discriminator(nn.Module):
    def __init__(self, trunk: Sequence[nn.Module], classifier: nn.Module, width: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*trunk)
        self.classifier = classifier
        self.context_channels = width

    def forward(self, features: Tensor) -> Tensor:
        return torch.squeeze(self.classifier(self.trunk(features)).float(), 1)

    def context(self, features: Tensor) -> Tensor:
        """The last hidden layer, averaged over the image: (N, context_channels)."""
        hidden: Tensor = self.trunk(features)
        return hidden.flatten(2).mean(2) if hidden.ndim > 2 else hidden


@MODELS.register_module()
class PixelDiscriminator(_Discriminator):
    """A logit for each position: (N, C, H, W) -> (N, H, W), or (N, domains, H, W) for over two.

    `slope` makes its ReLUs leaky.
    """

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int] = (256, 128),
        kernel: int = 1,
        slope: float = 0.0,
        domains: int = 2,
    ) -> None:
        trunk: list[nn.Module] = []
        for inputs, outputs in pairwise([in_channels, *channels]):
            trunk += [nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2), nn.LeakyReLU(slope)]
        classifier = nn.Conv2d(channels[-1], domains if domains > 2 else 1, kernel, 1, kernel // 2)
        super().__init__(trunk, classifier, channels[-1])


@MODELS.register_module()
class GlobalDiscriminator(_Discriminator):
    """A logit for each image, from stride-2 convolutions and their mean: (N, C, H, W) -> (N,)."""

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int] = (512, 128, 128),
        batch_norm: bool = True,
        dropout: float = 0.5,
    ) -> None:
        trunk: list[nn.Module] = []
        for inputs, outputs in pairwise([in_channels, *channels]):
            norm = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()
            convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=not batch_norm)
            trunk += [convolution, norm, nn.ReLU(), nn.Dropout(dropout)]
        trunk += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        super().__init__(trunk, nn.Linear(channels[-1], 1), channels[-1])


@MODELS.register_module()
class RoIDiscriminator(_Discriminator):
    """A logit for each RoI's vector: (R, C) -> (R,)."""

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int] = (1024, 1024),
        dropout: float = 0.5,
        batch_norm: bool = False,
    ) -> None:
        trunk: list[nn.Module] = []
        for inputs, outputs in pairwise([in_channels, *channels]):
            norm = [nn.BatchNorm1d(outputs)] if batch_norm else []
            linear = nn.Linear(inputs, outputs, bias=not batch_norm)
            trunk += [linear, *norm, nn.ReLU(), nn.Dropout(dropout)]
        super().__init__(trunk, nn.Linear(channels[-1], 1), channels[-1])


class RandomFusion(nn.Module):
    """The product of two fixed random projections, which stands in for an outer product."""

    first: Tensor
    second: Tensor

    def __init__(self, first: int, second: int, width: int) -> None:
        super().__init__()
        self.register_buffer("first", torch.rand(first, width))
        self.register_buffer("second", torch.rand(second, width))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        with torch.autocast(first.device.type, enabled=False):  # The sums would overflow fp16.
            product = (first.float() @ self.first) * (second.float() @ self.second)
        return product.div(self.first.shape[1] ** 0.5)


class DomainHead(nn.Module):
    """A `discriminator` on a `tap`: a backbone layer's name, a stride, or "roi" for the vectors
    that the box head classifies. `reversal` scales the gradient that reaches the detector, and
    `weight` the whole `loss`. With `fusion`, each RoI's vector is first fused with the detector's
    context, into that many channels."""

    def __init__(
        self,
        detector: BaseDetector,
        tap: int | str,
        discriminator: dict[str, Any],
        loss: dict[str, Any],
        reversal: float = 1.0,
        weight: float = 1.0,
        fusion: int | None = None,
    ) -> None:
        super().__init__()
        self.tap = None if tap == ROI else find_tap(detector.backbone, tap)
        channels = self.tap.channels if self.tap else box_head(detector).fc_cls.in_features
        self.fusion = None
        if fusion:
            if self.tap or not hasattr(detector, "context"):
                raise ValueError("fusion needs tap='roi', and a detector with context")
            self.fusion = RandomFusion(channels, detector.context.weight.shape[1], fusion)
            channels = fusion
        self.discriminator = MODELS.build(discriminator, default_args=dict(in_channels=channels))
        self.loss = MODELS.build(loss)
        self.reversal = GradientReversal(reversal)
        self.weight = weight

    def read_rois(self, detector: Any, rois: RoIs) -> Tensor:
        if self.fusion is None:
            return rois.vectors
        return self.fusion.forward(rois.vectors, detector.context.vectors()[rois.image])


def build_heads(detector: BaseDetector, heads: Mapping[str, Any]) -> dict[str, DomainHead]:
    """A config drops a head that it inherits by setting it to None."""
    return {name: DomainHead(detector, **head) for name, head in heads.items() if head}
