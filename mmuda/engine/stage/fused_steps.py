"""What torch's fused optimizers need, beyond what their plain forms do."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


class FusedSteps:
    """Hooks around each of `optimizer`'s steps. They change no result."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._permuted: list[Tensor] = []
        optimizer.register_step_pre_hook(self._before)
        optimizer.register_step_post_hook(self._after)

    def _before(self, optimizer: Optimizer, *_: Any) -> None:
        for group in filter(lambda group: group.get("fused"), optimizer.param_groups):
            for weight in filter(lambda weight: weight.grad is not None, group["params"]):
                state = optimizer.state[weight]
                # Fused SGD fails on a weight that gets its first gradient later than the others.
                if group.get("momentum") and not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                if weight.ndim == 4:
                    self._line_up(weight, [t for t in state.values() if t.shape == weight.shape])

    def _line_up(self, weight: Any, moments: list[Tensor]) -> None:
        # The kernels pair values by their place in memory, and a checkpoint from mmdet, or from a
        # run with another `fast_path`, has its moments in another layout.
        for moment in moments:
            if moment.is_contiguous() != weight.is_contiguous():
                moment.data = torch.empty_like(weight).copy_(moment)
        # On a CPU they also copy each channels-last gradient, slowly, and don't use the copy.
        if moments and weight.is_cpu and not weight.is_contiguous():
            for tensor in (weight, weight.grad, *moments):
                tensor.data = tensor.data.permute(0, 2, 3, 1)
                self._permuted.append(tensor)

    def _after(self, *_: Any) -> None:
        for tensor in self._permuted:
            tensor.data = tensor.data.permute(0, 3, 1, 2)
        self._permuted.clear()
