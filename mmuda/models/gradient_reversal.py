"""The gradient reversal layer of Ganin and Lempitsky (https://arxiv.org/abs/1409.7495)."""

from torch import Tensor, nn


class GradientReversal(nn.Module):
    """The identity, whose gradient is multiplied by `-weight * ramp`. A hook may move `ramp`."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight
        self.ramp = 1.0

    def forward(self, features: Tensor) -> Tensor:
        same = features.view_as(features)
        if same.requires_grad:
            factor = -self.weight * self.ramp
            same.register_hook(lambda gradient: gradient * factor)
        return same
