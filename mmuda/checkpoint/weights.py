"""Load weights strictly. mmengine only warns of a mismatch, and then trains from random weights."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn

from mmuda.config import walk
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

    def check(name: str, origin: str, module: nn.Module, state: Any, *_: Any) -> None:
        prefix = f"{name}." if name else ""
        added = (*_ADDED_TO_BACKBONES.get(type(module).__name__, ()), *_ADDED_TO_BLOCKS)
        _require(module, state, prefix, origin, [*fresh, *(prefix + each for each in added)])

    with ExitStack() as hooks:
        for name, module in detector.named_modules():
            entries = walk(getattr(module, "init_cfg", None))
            if entry := next((each for each in entries if each.get("type") == "Pretrained"), None):
                hook = partial(check, name, entry["checkpoint"])
                hooks.enter_context(module.register_load_state_dict_pre_hook(hook))
        detector.init_weights()  # type: ignore[operator]


def load_weights(
    detector: nn.Module, state: Mapping[str, Tensor], origin: object, fresh: Sequence[str] = ()
) -> None:
    """Load every weight of `detector`, except those that don't fit and that `fresh` matches."""
    unfit = _require(detector, state, "", origin, list(fresh))
    fitting = {key: value for key, value in state.items() if key not in unfit}
    detector.load_state_dict(fitting, strict=False)


def _require(
    module: nn.Module, state: Mapping[str, Tensor], prefix: str, origin: object, exempt: list[str]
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
