"""Layers of the image generators and discriminators in CycleGAN and SCDA."""

from torch import Tensor, nn


class InstanceNorm(nn.Module):
    """For one image it equals a batch norm, whose kernel keeps maps channels-last."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return nn.functional.instance_norm(input)
        return nn.functional.batch_norm(input, None, None, training=True)


def normed(convolution: nn.Conv2d | nn.ConvTranspose2d, slope: float = 0.0) -> nn.Sequential:
    convolution.bias = None  # The norm would cancel it.
    activation = nn.LeakyReLU(slope) if slope else nn.ReLU()
    return nn.Sequential(convolution, InstanceNorm(), activation)


class ResidualBlock(nn.Sequential):
    def __init__(self, channels: int, *, reflect: bool = False, dropout: float = 0.0) -> None:
        first, second = (
            nn.Conv2d(channels, channels, 3, 1, 1, padding_mode="reflect" if reflect else "zeros")
            for _ in range(2)
        )
        super().__init__(*normed(first), *normed(second)[:2], nn.Dropout(dropout))

    def forward(self, input: Tensor) -> Tensor:
        return input.add(super().forward(input))


def init_gan_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def padded_to(images: Tensor, height: int, width: int) -> Tensor:
    """(N, C, H, W), at least this large, with its last row and column repeated."""
    extra = (0, max(width - images.shape[3], 0), 0, max(height - images.shape[2], 0))
    return nn.functional.pad(images, extra, mode="replicate") if any(extra) else images
