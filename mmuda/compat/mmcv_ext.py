"""mmcv-lite lacks `mmcv._ext`, without which `mmcv.ops`, and so mmdet, can't be imported."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from mmuda.errors import UserError
lazy from mmuda.ops import mmcv_api

NAME = "mmcv._ext"


def supply_mmcv_ext() -> None:
    """Stand in for the compiled module when, and only when, it is absent."""
    mmcv = find_spec("mmcv")
    if mmcv is None or PathFinder.find_spec(NAME, mmcv.submodule_search_locations):
        return
    module = ModuleType(NAME)
    # With no loader, mmengine's `mmcv_full_available()` still answers no.
    module.__spec__ = ModuleSpec(NAME, loader=None)
    module.__dict__["__getattr__"] = _op
    sys.modules.setdefault(NAME, module)


def _op(name: str) -> Callable[..., Any]:
    if name.startswith("__"):
        raise AttributeError(name)

    # mmcv checks at import that every op exists, so a missing one may fail only when called.
    def call(*args: Any, **kwargs: Any) -> Any:
        if name not in mmcv_api.__all__:
            raise UserError(
                f"This model needs mmcv's compiled op '{name}', which mmuda does not supply. "
                "Choose a model without it, or install compiled mmcv."
            )
        return getattr(mmcv_api, name)(*args, **kwargs)

    return call
