"""`mmuda fetch`: download now what a run would download."""

from pathlib import Path

from mmuda.choices import DEFAULT_METHOD, DETECTORS, METHODS
from mmuda.engine.checkpoints import read_checkpoint
from mmuda.engine.config_io import plain, read_config, walk
from mmuda.errors import UserError, some_of
from mmuda.models.dinov2 import default_weights


def fetch(
    *, method: str = DEFAULT_METHOD, detector: str | None = None, config: str | Path | None = None
) -> list[str]:
    """Fill this machine's caches for `config`, or for `adapt` with `method` and `detector` (by
    default, every preset). Returns the names of the weights."""
    if method not in METHODS:
        raise UserError(f"There is no method '{method}'. Choose among {some_of(METHODS, 30)}.")
    detectors = [DETECTORS.get(detector, detector)] if detector else DETECTORS.values()
    files: list[str | Path] = [config] if config else [METHODS[method], *detectors]
    names = []
    for node in walk([plain(read_config(file)) for file in files]):
        names += [node.get(key) for key in ("checkpoint", "pretrained", "load_from", "weights")]
        if node.get("type") == "DINOv2" and not node.get("weights"):
            names.append(default_weights(node.get("size", "small")))
    remote = list(dict.fromkeys(name for name in names if isinstance(name, str) and "://" in name))
    for name in remote:
        read_checkpoint(name)
    return remote
