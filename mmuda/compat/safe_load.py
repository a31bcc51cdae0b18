"""mmengine's checkpoints hold objects that `torch.load` refuses now that it runs no code."""

import re
import zipfile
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


class UnreadableCheckpoint(UserError):
    """`needs` is the first Python object that the file asks for, if that is why it was refused."""

    def __init__(self, path: Path, needs: str = "") -> None:
        self.needs = needs
        cause = "is damaged, or is not a checkpoint"
        if needs:
            cause = f"holds Python objects ({needs}) that would run code"
        super().__init__(
            f"{path} {cause}. "
            "Give an mmdet checkpoint, or save just the model's state_dict and give that."
        )


class _Inert:
    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def safe_load(path: Path) -> Any:
    """Read the tensors and plain values of a checkpoint without running code from it."""
    try:
        _verify_checksums(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in _LOG_HISTORY_GLOBALS]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from error
    except Exception as error:  # Arbitrary bytes make an unpickler raise nearly anything.
        needs = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise UnreadableCheckpoint(path, needs[1] if needs else "") from error


def _verify_checksums(path: Path) -> None:
    """torch writes a CRC for each tensor, unless it is told not to, but never checks one."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (damaged := archive.testzip()):
                raise zipfile.BadZipFile(damaged)
