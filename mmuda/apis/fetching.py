"""`mmuda fetch`: download now what a run would download."""

from mmengine.registry import MODELS

from mmuda.autoconfig.compose import read_method
from mmuda.checkpoint import read_checkpoint
from mmuda.choices import DEFAULT_METHOD, DETECTORS
from mmuda.config import read_config, walk
from mmuda.files import StrPath


def fetch(
    *, method: str = DEFAULT_METHOD, detector: str | None = None, config: StrPath | None = None
) -> list[str]:
    """Fill this machine's caches for `config`, or for `adapt` with `method` and `detector` (by
    default, every preset). Returns the names of the weights."""
    detectors = [DETECTORS.get(detector, detector)] if detector else DETECTORS.values()
    configs = (
        [read_config(config)] if config else [read_method(method), *map(read_config, detectors)]
    )
    names = []
    for node in walk(configs):
        names += [node.get(key) for key in ("checkpoint", "pretrained", "load_from", "weights")]
        # A model whose config doesn't spell out its weights can name them in this method.
        if naming := getattr(MODELS.module_dict.get(node.get("type")), "pretrained_weights", None):
            names.append(naming(**node))
    remote = list(dict.fromkeys(name for name in names if isinstance(name, str) and "://" in name))
    for name in remote:
        read_checkpoint(name)
    return remote
