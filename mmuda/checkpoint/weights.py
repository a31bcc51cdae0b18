"""Load weights strictly. mmengine only warns of a mismatch, and then trains from random weights."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn

from mmuda.config.files import walk
from mmuda.errors import UserError, some_of

# What mmdet's backbones add to a classification network, so that no such checkpoint holds it.
_ADDED_TO_BACKBONES = {
    "SwinTransformer": ("norm?.*",),
    "SSDVGG": ("features.31.*", "features.33.*"),
    "ConvNeXt": ("norm?.*",),
}
_ADDED_TO_BLOCKS = ("*.conv_offset.*", "*.context_block*", "*.gen_attention_block*")


def init_weights(detector: nn.Module, fresh: Sequence[str] = ()) -> None:
    """Run mmengine's initialisation, and require each pretrained part to be supplied whole."""
    handles = []
    for name, module in detector.named_modules():
        if pretrained := _pretrained_entries(getattr(module, "init_cfg", None)):
            prefix = f"{name}." if name else ""
            added = (*_ADDED_TO_BACKBONES.get(type(module).__name__, ()), *_ADDED_TO_BLOCKS)
            exempt = [*fresh, *(prefix + pattern for pattern in added)]
            check = partial(_check_pretrained, module, prefix, pretrained[0]["checkpoint"], exempt)
            handles.append(module._register_load_state_dict_pre_hook(check))
    detector.init_weights()  # type: ignore[operator]
    for handle in handles:
        handle.remove()


def load_weights(
    detector: nn.Module, state: Mapping[str, Tensor], origin: object, fresh: Sequence[str] = ()
) -> None:
    """Load every weight of `detector`, except those that don't fit and that `fresh` matches."""
    unfit = _require(detector, state, "", origin, fresh)
    fitting = {key: value for key, value in state.items() if key not in unfit}
    detector.load_state_dict(fitting, strict=False)


def without_pretrained(model_cfg: dict[str, Any]) -> None:
    """Make a model's config download nothing, for when its weights come from a checkpoint."""
    for node in walk(model_cfg):
        node.pop("pretrained", None)
        if names_checkpoint(node.get("init_cfg")):
            del node["init_cfg"]


def names_checkpoint(cfg: Any) -> bool:
    """Some backbones, such as PVT, load an `init_cfg`'s checkpoint though it has no type."""
    return any(node.get("checkpoint") for node in walk(cfg))


def _pretrained_entries(init_cfg: Any) -> list[dict[str, Any]]:
    return [entry for entry in walk(init_cfg) if entry.get("type") == "Pretrained"]


def _check_pretrained(
    module: nn.Module,
    prefix: str,
    origin: str,
    exempt: list[str],
    state: dict[str, Tensor],
    *_: Any,
) -> None:
    _require(module, state, prefix, origin, exempt)


def _require(
    module: nn.Module,
    state: Mapping[str, Tensor],
    prefix: str,
    origin: object,
    exempt: Iterable[str],
) -> set[str]:
    """Raise unless `state` has the module's weights; return the exempt ones that it lacks."""
    learned = {name for name, _ in module.named_parameters()}
    unfit = {
        key: "missing" if key not in state else f"shape {_shape(state[key])}, not {_shape(value)}"
        for key, value in module.state_dict().items()
        if (key in learned or ".running_" in key)
        and (key not in state or _shape(state[key]) != _shape(value))
    }
    faults = [
        f"{prefix}{key} ({cause})"
        for key, cause in unfit.items()
        if not any(fnmatchcase(prefix + key, pattern) for pattern in exempt)
    ]
    if faults:
        raise UserError(
            f"{origin} does not fit the model: {some_of(faults, 4)}. Give a checkpoint of this "
            "architecture. If training is meant to start those weights at random, list them in "
            "the config, as in fresh_weights=['roi_head.bbox_head.fc_*']."
        )
    return set(unfit)


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))
