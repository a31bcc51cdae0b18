"""Losses of a discriminator's logits, which are high for the target. Each is per element."""

from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import softplus


def _wrong_logits(logits: Tensor, is_target: bool) -> Tensor:
    """Logits of the domain that the input is not from."""
    return -logits if is_target else logits


@MODELS.register_module()
class DomainCrossEntropy(nn.Module):
    def forward(self, logits: Tensor, is_target: bool) -> Tensor:
        return softplus(_wrong_logits(logits, is_target))


@MODELS.register_module()
class DomainLeastSquares(nn.Module):
    def forward(self, logits: Tensor, is_target: bool) -> Tensor:
        return _wrong_logits(logits, is_target).sigmoid().square()


@MODELS.register_module()
class DomainFocal(nn.Module):
    """Cross-entropy that fades for inputs whose domain is obvious, so they are left unaligned."""

    def __init__(self, gamma: float = 5.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, is_target: bool) -> Tensor:
        wrong = _wrong_logits(logits, is_target)
        return wrong.sigmoid() ** self.gamma * softplus(wrong)
