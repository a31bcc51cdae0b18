"""mmdet 3.3.0 asks every dense head for its `loss_cls` when it predicts, and SSD's has none."""

from mmdet.models import SSDHead


def _getattr(head: SSDHead, name: str) -> object:
    # A class attribute would hide the loss of a subclass that has one.
    if name == "loss_cls" and name not in head._modules:
        return None
    return super(SSDHead, head).__getattr__(name)


SSDHead.__getattr__ = _getattr
