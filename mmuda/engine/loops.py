"""The order of each method's updates."""

from collections.abc import Iterator
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop, Runner
from torch import Tensor

from mmuda.engine.seeds import derive_seed
from mmuda.models.adapter import DomainBatch, Losses

LogVars = dict[str, Tensor]


class AdaptationLoop(IterBasedTrainLoop):
    """Draws from the source and the target, and steps an adapter's optimizers by name."""

    def __init__(
        self, runner: Runner, dataloader: Any, max_iters: int, val_interval: int | None = None
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval=val_interval or max_iters)
        self.model = runner.model
        # Under the source's seed, a scene would always meet its own foggy copy.
        seed = derive_seed(runner.seed, f"target/{runner.cfg.stage}")
        self.target_batches = iter(runner.build_dataloader(runner.cfg.target_dataloader, seed))

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """One iteration of the method."""
        raise NotImplementedError

    def step(self, optimizer: str, losses: Losses) -> LogVars:
        """Descend `losses` in the weights of one optimizer. No other weight gets a gradient."""
        wrapper = self.runner.optim_wrapper[optimizer]
        with torch.autocast(get_device(), enabled=False):
            loss, log_vars = self.model.parse_losses(losses)
            wrapper.backward(loss, inputs=wrapper.trainable())
            wrapper.step()
            wrapper.zero_grad()
        return {name: value.detach() for name, value in log_vars.items() if name != "loss"}

    def run_iter(self, data_batch: Any) -> None:
        hook_arguments = dict(batch_idx=self._iter, data_batch=data_batch)
        self.runner.call_hook("before_train_iter", **hook_arguments)
        any_wrapper = next(self.runner.optim_wrapper.values())  # They share one precision.
        with any_wrapper.optim_context(self.model):
            log_vars = self.update(self._batches(data_batch))
        self.runner.call_hook("after_train_iter", **hook_arguments, outputs=log_vars)
        self._iter += 1

    def _batches(self, source: Any) -> Iterator[DomainBatch]:
        while True:
            yield self.model.prepare(source, next(self.target_batches))
            source = next(self.dataloader_iterator)


@LOOPS.register_module()
class GlobalAlignmentLoop(AdaptationLoop):
    """Phase 1. For the first `warmup_iters`, only the critic learns.

    With `fresh_batches` every step draws its own batch, as in the paper; without, the steps of an
    iteration share one pass through the backbones.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        max_iters: int,
        val_interval: int | None = None,
        critic_steps: int = 2,
        warmup_iters: int = 0,
        fresh_batches: bool = False,
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval)
        self.critic_steps = critic_steps
        self.warmup_iters = warmup_iters
        self.fresh_batches = fresh_batches

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """Train the critic, then move the target backbone towards the source features."""
        log_vars: LogVars = {}
        for step in range(self.critic_steps):
            if step == 0 or self.fresh_batches:
                source, target = self.model.features(next(batches))
            log_vars = self.step("critic", self.model.critic_loss(source, target))
        if self.iter < self.warmup_iters:
            return log_vars
        if self.fresh_batches:
            target = self.model.target_features(next(batches))
        return log_vars | self.step("backbone", self.model.alignment_loss(target))


@LOOPS.register_module()
class LocalAlignmentLoop(AdaptationLoop):
    """Phase 2."""

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """Move the critic and the RPN against each other, then keep the heads detecting."""
        batch = next(batches)
        source, target = self.model.features(batch)
        log_vars = self.step("alignment", self.model.critic_loss(source, target))
        return log_vars | self.step("detection", self.model.detection_loss(batch.source, source))


@LOOPS.register_module()
class JointLoop(AdaptationLoop):
    """One step on all of the adapter's `losses`. Gradient reversal makes it adversarial."""

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        return self.step("joint", self.model.losses(next(batches)))
