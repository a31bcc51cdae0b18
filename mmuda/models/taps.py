"""Read feature maps from inside any backbone."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmuda.errors import UserError, some_of

_PROBE_SIZE = 256


class Tap(NamedTuple):
    module: str
    level: int | None  # Which of the module's outputs, if it has several.
    channels: int

    def pick(self, output: Tensor | Sequence[Tensor]) -> Tensor:
        return output if isinstance(output, Tensor) else output[self.level or 0]


class _AllRead(Exception):
    """Ends a forward pass whose remaining layers nobody needs."""


def find_tap(backbone: nn.Module, where: int | str) -> Tap:
    """The output of the layer named `where`, or the backbone output nearest to that stride."""
    calls: list[tuple[str, Any]] = []
    modules = dict(backbone.named_modules())
    modes = {module: module.training for module in modules.values()}
    with _watching(modules, lambda name, output: calls.append((name, output))), torch.no_grad():
        for module in modes:  # Not `eval()`: some backbones also freeze weights in it.
            module.training = False
        maps = backbone(next(backbone.parameters()).new_zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE))
    for module, training in modes.items():
        module.training = training

    counts = Counter(name for name, _ in calls)
    outputs = {name: out for name, out in calls if counts[name] == 1 and torch.is_tensor(out)}
    if isinstance(where, str):
        if where not in outputs:
            layers = some_of((name for name in outputs if "." not in name), 20)
            raise UserError(f"The backbone has no layer '{where}' to tap. It has {layers}.")
        return Tap(where, None, outputs[where].shape[1])
    misses = [abs(math.log(_PROBE_SIZE / level.shape[-1] / where)) for level in maps]
    level = misses.index(min(misses))
    makers = [name for name, output in outputs.items() if output is maps[level]]
    channels = maps[level].shape[1]
    return Tap(makers[-1], None, channels) if makers else Tap("", level, channels)


@contextmanager
def tapping(
    backbone: nn.Module, taps: Sequence[Tap], *, then_stop: bool = False
) -> Iterator[dict[Tap, Tensor]]:
    """Collect the taps' maps from the forward pass that runs inside.

    With `then_stop`, the block is left as soon as the last of them is computed.
    """
    maps: dict[Tap, Tensor] = {}

    def collect(name: str, output: Any) -> None:
        for tap in taps:
            if tap.module == name:
                maps[tap] = tap.pick(output)
        if then_stop and maps.keys() >= set(taps):
            raise _AllRead

    modules = {tap.module: backbone.get_submodule(tap.module) for tap in taps}
    with _watching(modules, collect), suppress(_AllRead):
        yield maps


@contextmanager
def _watching(modules: dict[str, nn.Module], see: Callable[[str, Any], None]) -> Iterator[None]:
    def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        see(name, output)

    with ExitStack() as hooks:
        for name, module in modules.items():
            # First, so that it sees the map before any hook re-weights it.
            hooks.enter_context(module.register_forward_hook(partial(hook, name), prepend=True))
        yield
