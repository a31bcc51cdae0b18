"""`mmuda fetch`: download now what a run would download."""

from pathlib import Path

from mmuda.apis.adaptation import read_method
from mmuda.checkpoint.files import read_checkpoint
from mmuda.choices import DEFAULT_METHOD, DETECTORS
from mmuda.config.files import plain, read_config, walk
from mmuda.models.dinov2 import default_weights


def fetch(
    *, method: str = DEFAULT_METHOD, detector: str | None = None, config: str | Path | None = None
) -> list[str]:
    """Fill this machine's caches for `config`, or for `adapt` with `method` and `detector` (by
    default, every preset). Returns the names of the weights."""
    detectors = [DETECTORS.get(detector, detector)] if detector else DETECTORS.values()
    files = [plain(read_config(file)) for file in ([config] if config else detectors)]
    names = []
    for node in walk(files if config else [read_method(method), *files]):
        names += [node.get(key) for key in ("checkpoint", "pretrained", "load_from", "weights")]
        if node.get("type") == "DINOv2" and not node.get("weights"):
            names.append(default_weights(node.get("size", "small")))
    remote = list(dict.fromkeys(name for name in names if isinstance(name, str) and "://" in name))
    for name in remote:
        read_checkpoint(name)
    return remote
