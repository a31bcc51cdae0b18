"""The losses that train a `Translator`."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.dist import all_gather
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from mmuda.methods.translation.translator import SIDES, Translator
from mmuda.models.adapter import Adapter, Losses
from mmuda.models.image_networks import padded_to

_OTHER = dict(zip(SIDES, reversed(SIDES), strict=True))
BySide = dict[str, Tensor]


class Translations(NamedTuple):
    real: BySide
    fake: BySide  # Made from the other side's images, to look like this side's.


@MODELS.register_module()
class CycleGAN(Adapter):
    """Trains on squares of `crop` pixels. `cycle` weighs the error of translating there and back,
    and `identity` that of translating an image into its own domain. Half of the fakes that the
    discriminators see are among the last `history`, which all ranks share.
    """

    history: Tensor
    remembered: Tensor

    def __init__(
        self,
        detector: Translator,
        crop: int = 256,
        cycle: float = 10.0,
        identity: float = 5.0,
        history: int = 50,
    ) -> None:
        super().__init__(detector)
        self.crop, self.cycle, self.identity = crop, cycle, identity
        self.register_buffer("history", torch.zeros(history, len(SIDES), 3, crop, crop))
        self.register_buffer("remembered", torch.tensor(0))

    def optimized_parts(self) -> dict[str, nn.Module]:
        return dict(
            generators=self.detector.generators, discriminators=self.detector.discriminators
        )

    def prepare(self, *batches: dict[str, Any]) -> Any:
        crops = (torch.cat([self._crop(image) for image in each["inputs"]]) for each in batches)
        real = dict(zip(SIDES, crops, strict=True))
        fake = {side: self.detector.generators[side](real[_OTHER[side]]) for side in SIDES}
        return Translations(real, fake)

    def generator_losses(self, images: Translations) -> Losses:
        real, fake = images
        into = self.detector.generators
        terms = {"loss_fooling": [self._error(side, fake[side], 1) for side in SIDES]}
        if self.cycle:
            errors = (l1_loss(into[side](fake[_OTHER[side]]), real[side]) for side in SIDES)
            terms["loss_cycle"] = [self.cycle * error for error in errors]
        if self.identity:
            errors = (l1_loss(into[side](real[side]), real[side]) for side in SIDES)
            terms["loss_identity"] = [self.identity * error for error in errors]
        return {name: first + second for name, (first, second) in terms.items()}

    def discriminator_losses(self, images: Translations) -> Losses:
        losses = {}
        for index, side in enumerate(SIDES):
            fakes = torch.stack([self._or_earlier(fake, index) for fake in images.fake[side]])
            errors = self._error(side, images.real[side], 1) + self._error(side, fakes.detach(), 0)
            losses[f"loss_judging_{side}"] = errors / 2
        return losses

    @torch.no_grad()
    def remember(self, batches: Sequence[Translations]) -> None:
        for images in batches if len(self.history) else ():
            mine = torch.stack([images.fake[side] for side in SIDES], 1).contiguous().nan_to_num()
            for fakes in torch.cat(all_gather(mine)):
                self.history[self.remembered % len(self.history)] = fakes
                self.remembered += 1

    def _or_earlier(self, fake: Tensor, side: int) -> Tensor:
        known = min(int(self.remembered), len(self.history))
        earlier = known and random.random() < 0.5
        return self.history[random.randrange(known), side] if earlier else fake

    def _error(self, side: str, images: Tensor, wanted: float) -> Tensor:
        return (self.detector.discriminators[side](images).float() - wanted).square().mean()

    def _crop(self, image: Tensor) -> Tensor:
        pixels = padded_to(self.detector.scaled(image), self.crop, self.crop)
        top, left = (random.randint(0, side - self.crop) for side in pixels.shape[2:])
        pixels = pixels[..., top : top + self.crop, left : left + self.crop]
        return pixels.flip(3) if random.random() < 0.5 else pixels
