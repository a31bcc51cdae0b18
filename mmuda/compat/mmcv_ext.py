"""mmcv-lite lacks `mmcv._ext`, without which `mmcv.ops`, and so mmdet, can't be imported."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from mmuda.errors import UserError

_NAME = "mmcv._ext"
# Each lists in `__all__` the functions of `mmcv._ext` that it supplies.
_SUPPLIERS = ("attention", "carafe", "convolution", "focal_loss", "nms", "roi_pooling")


def _op(name: str) -> Callable[..., Any]:
    if name.startswith("__"):
        raise AttributeError(name)

    # mmcv checks at import that every op exists, so a missing one may fail only when called.
    return lambda *args, **kwargs: _supplied(name)(*args, **kwargs)


@cache
def _supplied(name: str) -> Any:
    for supplier in _SUPPLIERS:
        module = import_module(f"mmuda.ops.{supplier}")
        if name in module.__all__:
            return getattr(module, name)
    raise UserError(
        f"This model calls mmcv's op '{name}', which mmuda does not supply, since none of mmdet's "
        "box detectors uses it. Replace the layer that calls it, or choose another detector."
    )


# Stand in for the compiled module when, and only when, it is absent.
if (_mmcv := find_spec("mmcv")) and not PathFinder.find_spec(
    _NAME, _mmcv.submodule_search_locations
):
    _stand_in = ModuleType(_NAME)
    # With no loader, mmengine's `mmcv_full_available()` still answers no.
    vars(_stand_in).update(__spec__=ModuleSpec(_NAME, loader=None), __getattr__=_op)
    sys.modules.setdefault(_NAME, _stand_in)
