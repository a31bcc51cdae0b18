"""SCDA's adapter, loop and networks."""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.models import BaseDetector
from mmengine.registry import LOOPS, MODELS
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mmuda.engine.stage.loops import AdaptationLoop, LogVars
from mmuda.models.adapter import DOMAINS, Adapter, Images, Losses
from mmuda.models.image_networks import ResidualBlock, init_gan_weights, normed, padded_to
from mmuda.models.means import mean_or_zero
from mmuda.models.roi_vectors import best_rois, box_head

_SLOPE = 0.01
_REAL, _FAKE, _SURE = (0.8, 1.0), (0.0, 0.3), (1.0, 1.0)  # The ranges of the soft labels.


class Regions(NamedTuple):
    features: Tensor  # (regions, members, side, side): each member's vector, folded to a square
    patches: Tensor  # (regions, 3, 4 * side, 4 * side): the image there, from -1 to 1


class MinedBatch(NamedTuple):
    images: Images  # The source's images, for the detection loss.
    maps: Sequence[Tensor]  # Their feature maps.
    source: Regions
    target: Regions


@MODELS.register_module()
class RegionAlignment(Adapter):
    """Each image's best `proposals` fall into `regions` clusters of `members` RoIs. A decoder for
    each domain generates an image patch from them, and the detector learns features from which the
    other domain's decoder generates a realistic one. `weight` scales that loss.
    """

    def __init__(
        self,
        detector: BaseDetector,
        proposals: int = 512,
        regions: int = 4,
        members: int = 128,
        width: int = 32,
        weight: float = 0.1,
    ) -> None:
        super().__init__(detector)
        self.proposals, self.regions, self.members = proposals, regions, members
        self.weight = weight
        self.side = math.ceil(box_head(detector).fc_cls.in_features ** 0.5)
        self.decoders = nn.ModuleDict({domain: _decoder(members) for domain in DOMAINS})
        self.discriminators = nn.ModuleDict({domain: _discriminator(width) for domain in DOMAINS})
        self.estimator = _estimator(members)
        for network in (self.decoders, self.discriminators, self.estimator):
            init_gan_weights(network)

    def optimized_parts(self) -> dict[str, nn.Module]:
        parts = ("discriminators", "estimator", "decoders", "detector")
        return {name: getattr(self, name) for name in parts}

    def prepare(self, *batches: dict[str, Any]) -> Any:
        source, target, _ = super().prepare(*batches)
        maps, target_maps = (self.detector.extract_feat(each.pixels) for each in (source, target))
        return MinedBatch(source, maps, self._mine(source, maps), self._mine(target, target_maps))

    def discriminator_losses(self, mined: MinedBatch) -> Losses:
        losses = {}
        for domain, regions, weights in self._weighted(mined):
            with torch.no_grad():
                generated = self.decoders[domain](regions.features)
            discriminator = self.discriminators[domain]
            on_real = _soft_label_loss(discriminator(regions.patches), _REAL)
            errors = on_real + weights * _soft_label_loss(discriminator(generated), _FAKE)
            losses[f"loss_discriminator_{domain}"] = self.regions * mean_or_zero(errors)
        return losses

    def estimator_losses(self, mined: MinedBatch) -> Losses:
        source, target = (self.estimator(each.features.detach()) for each in mined[2:])
        real, fake = _soft_label_loss(source, _REAL), _soft_label_loss(target, _FAKE)
        return {"loss_estimator": mean_or_zero(real) + mean_or_zero(fake)}

    def decoder_losses(self, mined: MinedBatch) -> Losses:
        losses = {}
        for domain, regions, weights in self._weighted(mined):
            errors = weights * self._generator_loss(domain, regions.features.detach())
            losses[f"loss_decoder_{domain}"] = self.regions * mean_or_zero(errors)
        return losses

    def detector_losses(self, mined: MinedBatch) -> Losses:
        with self.reusing(mined.maps):
            losses = self.detector.loss(*mined.images)
        as_target = self._generator_loss("target", mined.source.features)
        as_source = self._generator_loss("source", mined.target.features)
        as_source = self._source_likeness(mined.target) * as_source
        gap = mean_or_zero(as_target) + self.regions * mean_or_zero(as_source)
        return {**losses, "loss_alignment": self.weight * gap}

    def _weighted(self, mined: MinedBatch) -> list[tuple[str, Regions, Any]]:
        likeness = self._source_likeness(mined.target)
        return [("source", mined.source, 1), ("target", mined.target, likeness)]

    @torch.no_grad()
    def _source_likeness(self, target: Regions) -> Tensor:
        """How much each target region looks like the source's, from 0 to 1."""
        return torch.sigmoid(self.estimator(target.features).float()).mean(1)

    def _generator_loss(self, domain: str, features: Tensor) -> Tensor:
        return _soft_label_loss(self.discriminators[domain](self.decoders[domain](features)), _SURE)

    def _mine(self, images: Images, maps: Sequence[Tensor]) -> Regions:
        rois, size = best_rois(self.detector, maps, images.samples, self.proposals), 4 * self.side
        pixels = padded_to(self._from_minus_one_to_one(images.pixels), size, size)
        members, patches = [rois.image.new_zeros(0, self.members)], [pixels[:0, :, :size, :size]]
        for index, sample in enumerate(images.samples):
            [own] = torch.where(rois.image == index)
            centres = rois.boxes[own].unflatten(1, (2, 2)).mean(1).cpu().double().numpy()
            for (x, y), chosen in clusters(centres, self.regions, self.members):
                top, left = (
                    int(max(min(middle - size / 2, extent - size), 0))
                    for middle, extent in zip((y, x), sample.img_shape, strict=False)
                )
                members.append(own[chosen][None])
                patches.append(pixels[index, None, :, top : top + size, left : left + size])
        vectors = nn.functional.pad(rois.vectors, (0, self.side**2 - rois.vectors.shape[1]))
        features = vectors[torch.cat(members)].unflatten(2, (self.side, self.side))
        return Regions(features, torch.cat(patches))

    def _from_minus_one_to_one(self, pixels: Tensor) -> Tensor:
        std: Tensor | int = getattr(self.data_preprocessor, "std", 1)
        return (pixels * std).add(getattr(self.data_preprocessor, "mean", 0)) / 127.5 - 1


def clusters(centres: np.ndarray, count: int, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The middle of each k-means cluster, and its first `size` members or, if it has fewer, that
    many drawn from them. An empty cluster is left out."""
    if not len(centres):
        return []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # scipy warns of an empty cluster.
        middles, labels = kmeans2(centres, min(count, len(centres)), minit="points")
    groups = {label: np.flatnonzero(labels == label) for label in np.unique(labels)}
    return [
        (middles[label], group[:size] if len(group) >= size else np.random.choice(group, size))
        for label, group in groups.items()
    ]


def _soft_label_loss(logits: Tensor, labels: tuple[float, float]) -> Tensor:
    """Each region's mean cross-entropy against labels drawn from a range."""
    logits = logits.float().flatten(1)
    wanted = torch.empty_like(logits).uniform_(*labels)
    return binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(1)


def _decoder(channels: int) -> nn.Module:
    layers: list[nn.Module] = [ResidualBlock(channels, dropout=0.5) for _ in range(3)]
    for inputs, outputs in pairwise((channels, channels // 2, channels // 4)):
        enlarge = nn.Upsample(scale_factor=2, mode="bilinear")
        layers += [enlarge, normed(nn.Conv2d(inputs, outputs, 3, padding=1), _SLOPE)]
    return nn.Sequential(*layers, nn.Conv2d(channels // 4, 3, 1), nn.Tanh())


def _discriminator(width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, width, 2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(_SLOPE)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 1))


def _estimator(channels: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((channels, 2 * channels, 4 * channels, 4 * channels)):
        convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(_SLOPE)]
    return nn.Sequential(*layers[:-2], nn.AdaptiveAvgPool2d(1), nn.Flatten())


@LOOPS.register_module()
class RegionAlignmentLoop(AdaptationLoop):
    """SCDA's four optimizer steps, which share one forward pass through the detector."""

    def update(self, batches: Iterator[Any]) -> LogVars:
        model, drawn = self.model, self.draw(batches)
        return (
            self.step("discriminators", map(model.discriminator_losses, drawn))
            | self.step("estimator", map(model.estimator_losses, drawn))
            | self.step("decoders", map(model.decoder_losses, drawn))
            | self.step("detector", map(model.detector_losses, drawn))
        )
