"""PAA fits a Gaussian mixture to a few losses for each object. scikit-learn now keeps float32
inputs in float32, where a component's variance can round to below zero and stop the run."""

from typing import Any

from mmdet.models import PAAHead
from torch import Tensor

_stock_reassign = PAAHead.paa_reassign


def _reassign(head: PAAHead, losses: Tensor, *args: Any) -> Any:
    return _stock_reassign(head, losses.double(), *args)


PAAHead.paa_reassign = _reassign
