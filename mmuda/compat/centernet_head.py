"""CenterNet predicts only on images that record the `border` which its test pipeline pads.

A teacher predicts on images from the training pipeline, whose boxes need no such shift.
"""

from typing import Any

from mmdet.models import CenterNetHead

_stock_predict = CenterNetHead.predict_by_feat


def let_centernet_predict_without_border() -> None:
    def predict(head: CenterNetHead, *args: Any, batch_img_metas: Any, **kwargs: Any) -> Any:
        metas = [{"border": (0, 0, 0, 0), **meta} for meta in batch_img_metas]
        return _stock_predict(head, *args, batch_img_metas=metas, **kwargs)

    CenterNetHead.predict_by_feat = predict
