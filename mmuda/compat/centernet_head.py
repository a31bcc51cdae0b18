"""CenterNet predicts only on images that record the `border` which its test pipeline pads.

A teacher predicts on images from the training pipeline, whose boxes need no such shift.
"""

from typing import Any

from mmdet.models import CenterNetHead
from torch import Tensor

_stock_predict = CenterNetHead._predict_by_feat_single


def _predict(
    head: CenterNetHead, centres: Tensor, sizes: Tensor, offsets: Tensor, meta: Any, **options: Any
) -> Any:
    meta = {"border": (0, 0, 0, 0), **meta}
    return _stock_predict(head, centres, sizes, offsets, meta, **options)


CenterNetHead._predict_by_feat_single = _predict
