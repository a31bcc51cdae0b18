"""Losses of a discriminator's logits, which are high for the target. Each is per element.

The domain is 0 for the source, 1 for the target, and from 2 on for a stage's other domains.
"""

from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.functional import softplus

TARGET = 1


def _wrong_logits(logits: Tensor, domain: int) -> Tensor:
    """Logits of the domain that the input is not from."""
    return -logits if domain == TARGET else logits


@MODELS.register_module()
class DomainCrossEntropy(nn.Module):
    def forward(self, logits: Tensor, domain: int) -> Tensor:
        return softplus(_wrong_logits(logits, domain))


@MODELS.register_module()
class DomainLeastSquares(nn.Module):
    def forward(self, logits: Tensor, domain: int) -> Tensor:
        return _wrong_logits(logits, domain).sigmoid().square()


@MODELS.register_module()
class DomainFocal(nn.Module):
    """Cross-entropy that fades for inputs whose domain is obvious, so they are left unaligned."""

    def __init__(self, gamma: float = 5.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, domain: int) -> Tensor:
        wrong = _wrong_logits(logits, domain)
        return wrong.sigmoid() ** self.gamma * softplus(wrong)


@MODELS.register_module()
class DomainSoftmax(nn.Module):
    """Cross-entropy among more than two domains, whose logits are along the second axis."""

    def forward(self, logits: Tensor, domain: int) -> Tensor:
        return -logits.log_softmax(1)[:, domain]
