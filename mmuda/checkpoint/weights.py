"""Load weights strictly. mmengine only warns of a mismatch, and then trains from random weights."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmuda.config import walk
from mmuda.errors import UserError, some_of

# Layers that mmdet adds to a classification network. Pretrained checkpoints may lack them.
_ADDED_TO_BACKBONES = {
    "SwinTransformer": ("norm?.*",),
    "SSDVGG": ("features.31.*", "features.33.*"),
    "ConvNeXt": ("norm?.*",),
}
_ADDED_TO_BLOCKS = ("*.conv_offset.*", "*.context_block*", "*.gen_attention_block*")


def init_weights(detector: BaseModule, fresh: Sequence[str] = ()) -> None:
    """Run mmengine's initialisation, and check that each pretrained part gets all its weights.

    `fresh` holds glob patterns of weights that may stay random.
    """

    def check(name: str, origin: str, module: nn.Module, state: Any, *_: Any) -> None:
        prefix = f"{name}." if name else ""
        added = (*_ADDED_TO_BACKBONES.get(type(module).__name__, ()), *_ADDED_TO_BLOCKS)
        _unfit(module, state, prefix, origin, [*fresh, *(prefix + each for each in added)])

    with ExitStack() as hooks:
        for name, module in detector.named_modules():
            entries = walk(getattr(module, "init_cfg", None))
            if entry := next((each for each in entries if each.get("type") == "Pretrained"), None):
                hook = partial(check, name, entry["checkpoint"])
                hooks.enter_context(module.register_load_state_dict_pre_hook(hook))
        detector.init_weights()


def load_weights(
    detector: nn.Module, state: Mapping[str, Tensor], origin: object, fresh: Sequence[str] = ()
) -> None:
    """Load every weight of `detector`. Only those that match `fresh` may be missing or misshapen.

    `origin` names the weights' source in errors.
    """
    unfit = _unfit(detector, state, "", origin, list(fresh))
    fitting = {key: value for key, value in state.items() if key not in unfit}
    detector.load_state_dict(fitting, strict=False)


def _unfit(
    module: nn.Module, state: Mapping[str, Tensor], prefix: str, origin: object, exempt: list[str]
) -> set[str]:
    """The module's weights that `state` lacks or has in another shape. All must be `exempt`."""
    parameters = {name for name, _ in module.named_parameters()}
    unfit = {
        key: "missing" if key not in state else f"shape {_shape(state[key])}, not {_shape(value)}"
        for key, value in module.state_dict().items()
        if (key in parameters or ".running_" in key)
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
