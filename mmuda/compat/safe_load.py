"""mmengine's checkpoints hold objects that `torch.load` refuses now that it runs no code."""

import pickle
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace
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
_TENSOR_GLOBALS = (
    "_codecs.encode",
    "collections.Counter",
    "collections.OrderedDict",
    "torch.Size",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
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


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _LOG_HISTORY_GLOBALS:
            return _Inert
        if f"{module}.{name}" not in _TENSOR_GLOBALS:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return super().find_class(module, name)


def safe_load(path: Path) -> Any:
    """Read the tensors and plain values of a checkpoint without running code from it."""
    try:
        if torch.__version__ < "2.6":
            return _load_on_old_torch(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in _LOG_HISTORY_GLOBALS]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from error
    except Exception as error:  # Arbitrary bytes make an unpickler raise nearly anything.
        needs = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise UnreadableCheckpoint(path, needs[1] if needs else "") from error


def _load_on_old_torch(path: Path) -> Any:
    """There, `weights_only` can't skip the log history, and can be made to run code."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("torch.load would hand this to TorchScript")
    restricted = SimpleNamespace(
        __name__="pickle",
        Unpickler=_TensorUnpickler,
        load=lambda file, **options: _TensorUnpickler(file, **options).load(),
    )
    return torch.load(path, map_location="cpu", pickle_module=restricted)
