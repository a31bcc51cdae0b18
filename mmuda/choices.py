"""The names that `mmuda adapt` accepts, and the configs behind them."""

METHODS = {
    "source": "mmuda::_base_/methods/source.py",
    "wasserstein": "mmuda::_base_/methods/wasserstein.py",
}
DEFAULT_METHOD = "wasserstein"

DETECTORS = {"tiny": "mmuda::presets/tiny.py"}
DEFAULT_DETECTOR = "tiny"
