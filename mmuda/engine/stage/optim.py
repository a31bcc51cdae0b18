"""Optimizer wrappers that average their own gradients over the ranks.

DDP synchronises one forward pass per step, while adversarial loops make several, each for other
weights. With the average taken in `step`, a loop is the same on one process and on many.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.optim import AmpOptimWrapper, OptimWrapper, build_optim_wrapper
from torch import Tensor, nn

from mmuda.config import Settings
from mmuda.device import on_gpu
from mmuda.engine.stage.fused_steps import FusedSteps
from mmuda.errors import UserError
from mmuda.models.fast.speed_up import half_precision


class SyncedOptimWrapper(OptimWrapper):
    """Trains in float32, or under bf16 autocast, which needs neither a GPU nor loss scaling.

    A step whose loss or gradient is not finite on any rank is skipped on all of them.
    """

    def __init__(self, *, cast_dtype: torch.dtype | None = None, **options: Any) -> None:
        super().__init__(**options)
        FusedSteps(self.optimizer)
        self.cast_dtype = cast_dtype
        self.skipped_in_a_row = 0
        self._loss: Any = 0.0

    def trainable(self) -> list[Tensor]:
        groups = self.optimizer.param_groups
        return [weight for group in groups for weight in group["params"] if weight.requires_grad]

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        # Cast weights are not cached, since a loop changes the weights inside this context.
        enabled = self.cast_dtype is not None
        with torch.autocast(get_device(), self.cast_dtype, enabled, cache_enabled=False):
            yield

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep our own `fused` and `foreach`, on which fp16's loss scaling depends."""
        groups = self.optimizer.param_groups
        for stored, own in zip(state_dict["param_groups"], groups, strict=False):
            stored.update({key: own[key] for key in ("fused", "foreach") if key in own})
        super().load_state_dict(state_dict)

    def backward(self, loss: Tensor, **options: Any) -> None:
        self._loss = self._loss + loss.detach().float()
        super().backward(loss, **options)

    def step(self, **options: Any) -> None:
        weights = self.trainable()
        loss, self._loss = weights[0].new_zeros(()) + self._loss, 0.0
        if get_world_size() > 1:
            loss = _average_gradients(weights, loss)
        if not isinstance(self, AmpOptimWrapper):  # fp16 needs overflows to tune its loss scale.
            # A sum is finite only if its terms are, and is the cheapest pass that reads them all.
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            sums = torch._foreach_norm(gradients) if loss.is_cuda else map(torch.sum, gradients)
            loss = torch.stack([loss, *sums]).sum()
        if loss.isfinite():
            self.skipped_in_a_row = 0
            super().step(**options)
        else:
            self.skipped_in_a_row += 1


class SyncedFloat16Wrapper(SyncedOptimWrapper, AmpOptimWrapper):
    """Trains in fp16, with mmengine's loss scaling."""


def build_synced_wrapper(module: nn.Module, cfg: Settings) -> OptimWrapper:
    """Build a stock `OptimWrapper` or `AmpOptimWrapper` config as one of the wrappers here."""
    cfg = {**cfg, "optimizer": dict(cfg["optimizer"])}
    kind, dtype = cfg.pop("type", "OptimWrapper"), cfg.pop("dtype", None)
    loss_scale = cfg.pop("loss_scale", "dynamic")
    kind = kind.rpartition(".")[2]
    if kind not in ("OptimWrapper", "AmpOptimWrapper"):
        raise UserError(f"optim_wrapper.type is {kind}. Use OptimWrapper or AmpOptimWrapper.")
    fusable = cfg["optimizer"]["type"] in ("Adam", "AdamW", "SGD")
    if fusable and not cfg["optimizer"].get("dampening"):
        cfg["optimizer"].setdefault("fused", not cfg["optimizer"].get("foreach"))
    cfg["type"] = SyncedOptimWrapper
    if kind == "AmpOptimWrapper":
        chosen = dtype and on_gpu()
        cfg["cast_dtype"] = getattr(torch, dtype) if chosen else half_precision()
        if cfg["cast_dtype"] == torch.float16:
            cfg.update(type=SyncedFloat16Wrapper, loss_scale=loss_scale)
    return build_optim_wrapper(module, cfg)


def _average_gradients(weights: list[Tensor], loss: Tensor) -> Tensor:
    """One all-reduce, which also averages `loss`. A weight that no rank used keeps no gradient."""
    used = weights[0].new_tensor([weight.grad is not None for weight in weights])
    gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
    flat = torch.cat([*(gradient.flatten() for gradient in gradients), used, loss[None]])
    torch.distributed.all_reduce(flat)
    flat /= get_world_size()
    *means, used, loss = flat.split([*(weight.numel() for weight in weights), len(weights), 1])
    for weight, gradient, mean, share in zip(weights, gradients, means, used.tolist(), strict=True):
        weight.grad = gradient.copy_(mean.view(weight.shape)) if share else None
    return loss[0]
