"""Wasserstein critics. Spectral normalisation bounds each layer's Lipschitz constant."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm


class SpectralConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
        spectral_norm(self)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            weight = self.weight  # Reading it runs the power iteration, which needs float32.
        return nn.functional.conv2d(input, weight, self.bias, self.stride, self.padding)


class _Critic(nn.Sequential):
    def __init__(self, in_channels: int, layers: Sequence[tuple[int, int, int]]) -> None:
        """`layers` are (channels, kernel, stride), with a leaky ReLU between each two."""
        modules: list[nn.Module] = []
        for channels, kernel, stride in layers:
            modules += [SpectralConv(in_channels, channels, kernel, stride), nn.LeakyReLU(0.2)]
            in_channels = channels
        super().__init__(*modules[:-1])


@MODELS.register_module()
class PatchCritic(_Critic):
    """Scores each patch of a feature map: (N, C, H, W) -> (N, h, w)."""

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int] = (128, 128),
        strides: Sequence[int] = (2, 1),
        max_pool: bool = False,
    ) -> None:
        hidden = [(width, 3, stride) for width, stride in zip(channels, strides, strict=True)]
        super().__init__(in_channels, [*hidden, (1, 3, 1)])
        self.max_pool = max_pool

    def forward(self, input: Tensor) -> Tensor:
        features = nn.functional.max_pool2d(input, 2) if self.max_pool else input
        return torch.squeeze(super().forward(features).float(), 1)


@MODELS.register_module()
class RoICritic(_Critic):
    """Scores each RoI's feature map by the mean of the last layer: (R, C, h, w) -> (R,)."""

    def __init__(self, in_channels: int, channels: int = 128) -> None:
        super().__init__(in_channels, [(in_channels, 3, 1), (channels, 2, 1), (channels, 2, 1)])

    def forward(self, input: Tensor) -> Tensor:
        return torch.mean(super().forward(input).float(), (1, 2, 3))
