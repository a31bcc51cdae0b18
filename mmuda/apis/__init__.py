"""What the commands do, for Python callers.

Each function is imported when it is first used, so that `inspect` and `convert` need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmuda.apis.adaptation import adapt as adapt
    from mmuda.apis.benchmarking import benchmark as benchmark
    from mmuda.apis.conversion import convert as convert
    from mmuda.apis.demo import run_demo as run_demo
    from mmuda.apis.fetching import fetch as fetch
    from mmuda.apis.inference import evaluate as evaluate
    from mmuda.apis.inspection import inspect as inspect
    from mmuda.apis.prediction import predict as predict
    from mmuda.apis.prediction import stream_predictions as stream_predictions
    from mmuda.apis.runs import export as export
    from mmuda.apis.runs import test as test
    from mmuda.apis.runs import train as train

_MODULES = {
    "adapt": "adaptation",
    "benchmark": "benchmarking",
    "convert": "conversion",
    "evaluate": "inference",
    "export": "runs",
    "fetch": "fetching",
    "inspect": "inspection",
    "predict": "prediction",
    "run_demo": "demo",
    "stream_predictions": "prediction",
    "test": "runs",
    "train": "runs",
}
_LIGHT = ("convert", "inspect")
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _LIGHT:
        import_module("mmuda.compat.versions").check_stack()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
