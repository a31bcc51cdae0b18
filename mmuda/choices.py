"""The names that `mmuda adapt` accepts, and the configs behind them."""

METHODS = {
    "source": "mmuda::_base_/methods/source.py",
    "strong-source": "mmuda::_base_/methods/strong-source.py",
    "wasserstein": "mmuda::_base_/methods/wasserstein.py",
    "dss": "mmuda::_base_/methods/dss.py",
    "bdc": "mmuda::_base_/methods/bdc.py",
    "da-faster": "mmuda::_base_/methods/da-faster.py",
    "swda": "mmuda::_base_/methods/swda.py",
    "htcn": "mmuda::_base_/methods/htcn.py",
    "scda": "mmuda::_base_/methods/scda.py",
    "divmatch": "mmuda::_base_/methods/divmatch.py",
    "progressive": "mmuda::_base_/methods/progressive.py",
    "mean-teacher": "mmuda::_base_/methods/mean-teacher.py",
    "auto": "mmuda::_base_/methods/auto.py",
}
DEFAULT_METHOD = "auto"

DETECTORS = {"tiny": "mmuda::presets/tiny.py", "r50": "mmuda::presets/r50.py"}
