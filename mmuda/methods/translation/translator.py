"""A CycleGAN's networks. Images are (N, 3, H, W) from -1 to 1, in the pipeline's channel order."""

from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.models.adapter import DOMAINS
from mmuda.models.image_networks import ResidualBlock, init_gan_weights, normed, padded_to

_SMALLEST = 32  # Pixels that the discriminator needs.


class Generator(nn.Module):
    def __init__(self, width: int, blocks: int, skip: bool) -> None:
        super().__init__()
        self.first = normed(nn.Conv2d(3, width, 7, padding=3, padding_mode="reflect"))
        self.middle = nn.Sequential(
            normed(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            normed(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
            *(ResidualBlock(4 * width, reflect=True) for _ in range(blocks)),
            normed(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, output_padding=1)),
            normed(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, output_padding=1)),
        )
        self.last = nn.Conv2d(width, 3, 7, padding=3, padding_mode="reflect")
        self.skip = skip

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.first(pixels)
        generated = self.middle(fine)[..., : pixels.shape[2], : pixels.shape[3]]
        return torch.tanh(self.last(generated + fine if self.skip else generated).float())


def _patch_discriminator(width: int) -> nn.Module:
    """A score for each 70x70 patch: 1 for real, 0 for translated."""
    return nn.Sequential(
        nn.Conv2d(3, width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        normed(nn.Conv2d(width, 2 * width, 4, 2, 1), 0.2),
        normed(nn.Conv2d(2 * width, 4 * width, 4, 2, 1), 0.2),
        normed(nn.Conv2d(4 * width, 8 * width, 4, 1, 1), 0.2),
        nn.Conv2d(8 * width, 1, 4, 1, 1),
    )


@MODELS.register_module()
class Translator(BaseModel):
    """`generators[domain]` translates images into that domain, against `discriminators[domain]`.

    With `skip`, a generator's first feature map also reaches its last layer, so that a small one
    keeps the detail. Images are shrunk to `longest_side` first.
    """

    def __init__(
        self, width: int = 64, blocks: int = 9, skip: bool = False, longest_side: int | None = None
    ) -> None:
        super().__init__()
        self.longest_side = longest_side
        self.generators = nn.ModuleDict({s: Generator(width, blocks, skip) for s in DOMAINS})
        self.discriminators = nn.ModuleDict({s: _patch_discriminator(width) for s in DOMAINS})

    def init_weights(self) -> None:
        init_gan_weights(self)

    def scaled(self, image: Tensor) -> Tensor:
        """From a pipeline's (3, H, W), from 0 to 255, to a batch of one."""
        pixels: Tensor = self.data_preprocessor.cast_data(image)[None].float() / 127.5 - 1
        zoom = (self.longest_side or torch.inf) / max(pixels.shape[2:])
        if zoom < 1:
            size = [max(round(side * zoom), 1) for side in pixels.shape[2:]]
            pixels = nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
        return pixels

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "target") -> Any:
        """One image translated into the domain `mode`, from 0 to 255, and its discriminator's
        score."""
        pixels = self.scaled(inputs)
        generated = self.generators[mode](padded_to(pixels, _SMALLEST, _SMALLEST))
        score = self.discriminators[mode](generated).float().mean().item()
        generated = generated[0, :, : pixels.shape[2], : pixels.shape[3]]
        return ((generated + 1) * 127.5).round().byte(), score
