"""Guided Anchoring predicts on one image at a time, as mmcv's masked convolution takes no more.

The mask only saves time: the head later drops, for each image, the positions outside its own mask.
"""

from typing import Any

from mmcv.ops import MaskedConv2d
from torch import Tensor

_stock_forward = MaskedConv2d.forward


def _forward(layer: MaskedConv2d, input: Tensor, mask: Tensor | None = None) -> Any:
    return _stock_forward(layer, input, mask if len(input) == 1 else None)


MaskedConv2d.forward = _forward
