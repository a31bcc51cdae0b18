"""The losses that train a `Translator`."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from mmengine.dist import all_gather
from mmengine.registry import LOOPS, MODELS
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from mmuda.engine.stage.loops import AdaptationLoop, LogVars
from mmuda.methods.translation.translator import Translator
from mmuda.models.adapter import DOMAINS, Adapter, Losses
from mmuda.models.image_networks import padded_to

_OTHER = dict(zip(DOMAINS, reversed(DOMAINS), strict=True))
ByDomain = dict[str, Tensor]


class Translations(NamedTuple):
    real: ByDomain
    fake: ByDomain  # Made from the other domain's images, to look like this domain's.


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
        self.register_buffer("history", torch.zeros(history, len(DOMAINS), 3, crop, crop))
        self.register_buffer("remembered", torch.tensor(0))

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {name: getattr(self.detector, name) for name in ("generators", "discriminators")}

    def prepare(self, *batches: dict[str, Any]) -> Any:
        crops = (torch.cat([self._crop(image) for image in each["inputs"]]) for each in batches)
        real = dict(zip(DOMAINS, crops, strict=True))
        into = self.detector.generators
        return Translations(real, {name: into[name](real[_OTHER[name]]) for name in DOMAINS})

    def generator_losses(self, images: Translations) -> Losses:
        real, fake = images
        into = self.detector.generators
        terms = {"loss_adversarial": [self._least_squares(name, fake[name], 1) for name in DOMAINS]}
        if self.cycle:
            errors = (l1_loss(into[name](fake[_OTHER[name]]), real[name]) for name in DOMAINS)
            terms["loss_cycle"] = [self.cycle * error for error in errors]
        if self.identity:
            errors = (l1_loss(into[name](real[name]), real[name]) for name in DOMAINS)
            terms["loss_identity"] = [self.identity * error for error in errors]
        return {name: first + second for name, (first, second) in terms.items()}

    def discriminator_losses(self, images: Translations) -> Losses:
        losses = {}
        for index, domain in enumerate(DOMAINS):
            fakes = torch.stack([self._or_earlier(fake, index) for fake in images.fake[domain]])
            on_real = self._least_squares(domain, images.real[domain], 1)
            on_fake = self._least_squares(domain, fakes.detach(), 0)
            losses[f"loss_discriminator_{domain}"] = (on_real + on_fake) / 2
        return losses

    @torch.no_grad()
    def remember(self, batches: Sequence[Translations]) -> None:
        for images in batches if len(self.history) else ():
            own = torch.stack([images.fake[domain] for domain in DOMAINS], 1)
            for fakes in torch.cat(all_gather(own.contiguous().nan_to_num())):
                self.history[self.remembered % len(self.history)] = fakes
                self.remembered += 1

    def _or_earlier(self, fake: Tensor, domain: int) -> Tensor:
        known = min(int(self.remembered), len(self.history))
        earlier = known and random.random() < 0.5
        return self.history[random.randrange(known), domain] if earlier else fake

    def _least_squares(self, domain: str, images: Tensor, wanted: float) -> Tensor:
        return torch.square(self.detector.discriminators[domain](images).float() - wanted).mean()

    def _crop(self, image: Tensor) -> Tensor:
        pixels = padded_to(self.detector.scaled(image), self.crop, self.crop)
        top, left = (random.randint(0, side - self.crop) for side in pixels.shape[2:])
        pixels = pixels[..., top : top + self.crop, left : left + self.crop]
        return pixels.flip(3) if random.random() < 0.5 else pixels


@LOOPS.register_module()
class CycleGANLoop(AdaptationLoop):
    """Train the generators, and then the discriminators."""

    def update(self, batches: Iterator[Any]) -> LogVars:
        model, drawn = self.model, self.draw(batches)
        log_vars = self.step("generators", map(model.generator_losses, drawn))
        log_vars |= self.step("discriminators", map(model.discriminator_losses, drawn))
        model.remember(drawn)
        return log_vars
