"""Mend the dense heads of mmdet that fail on ordinary input, or with current libraries."""

from typing import Any

from mmcv.ops import MaskedConv2d
from mmdet.models import CenterNetHead, PAAHead, SSDHead
from torch import Tensor

_centernet_predict = CenterNetHead._predict_by_feat_single
_masked_forward = MaskedConv2d.forward
_paa_reassign = PAAHead.paa_reassign


def _predict_without_border(
    head: CenterNetHead, centres: Tensor, sizes: Tensor, offsets: Tensor, meta: Any, **options: Any
) -> Any:
    """CenterNet expects the `border` that its test pipeline pads. A teacher's images have none."""
    meta = {"border": (0, 0, 0, 0), **meta}
    return _centernet_predict(head, centres, sizes, offsets, meta, **options)


def _forward_any_batch(layer: MaskedConv2d, input: Tensor, mask: Tensor | None = None) -> Any:
    """Guided Anchoring's masked convolution takes only one image. The mask only saves time, since
    the head drops the positions outside it later."""
    return _masked_forward(layer, input, mask if len(input) == 1 else None)


def _reassign_in_float64(head: PAAHead, losses: Tensor, *args: Any) -> Any:
    """PAA fits a Gaussian mixture to its losses. scikit-learn keeps float32 inputs in float32,
    where a variance can round to below zero and stop the run."""
    return _paa_reassign(head, losses.double(), *args)


def _getattr_with_loss_cls(head: SSDHead, name: str) -> object:
    """mmdet asks every dense head for its `loss_cls` when it predicts, and SSD's has none. A class
    attribute would hide the loss of a subclass that has one."""
    if name == "loss_cls" and name not in head._modules:
        return None
    return super(SSDHead, head).__getattr__(name)


CenterNetHead._predict_by_feat_single = _predict_without_border
MaskedConv2d.forward = _forward_any_batch
PAAHead.paa_reassign = _reassign_in_float64
SSDHead.__getattr__ = _getattr_with_loss_cls
