"""`mmuda fetch`: download the pretrained weights that a run needs, ahead of the run."""

from mmengine.registry import MODELS

from mmuda.autoconfig.compose import read_method
from mmuda.checkpoint import read_checkpoint
from mmuda.choices import DEFAULT_METHOD, DETECTORS
from mmuda.config import read_config, walk
from mmuda.files import StrPath


def fetch(
    *, method: str = DEFAULT_METHOD, detector: str | None = None, config: StrPath | None = None
) -> list[str]:
    """Download the weights for `config`, or for `adapt` with `method` and `detector`.

    Without a `detector`, those of every preset are downloaded. Returns the names of the weights.
    """
    presets = [DETECTORS.get(detector, detector)] if detector else DETECTORS.values()
    configs = [read_config(config)] if config else [read_method(method), *map(read_config, presets)]
    names = []
    for node in walk(configs):
        names += [node.get(key) for key in ("checkpoint", "pretrained", "load_from", "weights")]
        # A model that derives its weights' name from its arguments defines `pretrained_weights`.
        if naming := getattr(MODELS.module_dict.get(node.get("type")), "pretrained_weights", None):
            names.append(naming(**node))
    remote = list(dict.fromkeys(name for name in names if isinstance(name, str) and "://" in name))
    for name in remote:
        read_checkpoint(name)
    return remote
