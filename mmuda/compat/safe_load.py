"""mmengine's checkpoints hold objects that `torch.load` refuses now that it runs no code."""

import pickle
from pathlib import Path
from typing import Any

import torch

from mmuda.errors import UserError

# What mmengine's log history pickles. None of it is needed, so none of it is really loaded.
_LOG_HISTORY_GLOBALS = (
    "__builtin__.getattr",
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
)


class _Inert:
    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def safe_load(path: Path) -> Any:
    """Read the tensors and plain values of a checkpoint without running code from it."""
    try:
        if torch.__version__ < "2.6":  # No restricted loader there is safe; do as mmdet does.
            return torch.load(path, map_location="cpu")
        with torch.serialization.safe_globals([(_Inert, name) for name in _LOG_HISTORY_GLOBALS]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError) as error:
        raise UserError(
            f"{path} is damaged, is not a checkpoint, or holds Python objects that would run code. "
            "Give an mmdet checkpoint, or save just the model's state_dict and give that."
        ) from error
