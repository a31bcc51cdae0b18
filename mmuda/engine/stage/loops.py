"""The base of the loops that order a method's updates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop
from torch import Tensor

from mmuda.datasets.sampling import fixed_sample
from mmuda.engine.stage.seeds import reseed
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError
from mmuda.models.adapter import DomainBatch, Losses

LogVars = dict[str, Tensor]
_CALIBRATION_IMAGES = 100


class AdaptationLoop(IterBasedTrainLoop):
    """Draws from the source and the target, and steps an adapter's optimizers by name.

    An iteration is one update of the method, however many batches each step accumulates.
    """

    # These two are checked before any stage trains.
    positive_options: Sequence[str] = ()  # The arguments that must be at least 1.
    adapter_methods: Sequence[str] = ()  # The methods that the adapter must have.

    def __init__(
        self, runner: StageTrainer, dataloader: Any, max_iters: int, val_interval: int | None = None
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval=val_interval or max_iters)
        self.model = runner.model
        self.target_batches = runner.open_stream("target", runner.cfg.target_dataloader).forever()
        others = runner.cfg.get("other_dataloaders", {})
        self.other_batches = [runner.open_stream(name, others[name]).forever() for name in others]

    def run(self) -> Any:
        if self.iter == 0:
            source = self.dataloader.dataset
            reseed(self.runner.seed, "calibration")
            sample = fixed_sample(source, _CALIBRATION_IMAGES)
            self.model.calibrate(pseudo_collate([source[index]]) for index in sample)
        return super().run()

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """One iteration of the method."""
        raise NotImplementedError

    def draw(self, batches: Iterator[Any]) -> list[Any]:
        """The batches of one step: one, or more under gradient accumulation."""
        return list(islice(batches, self.runner.accumulation_steps))

    def step(self, optimizer: str, losses: Losses | Iterable[Losses]) -> LogVars:
        """Descend `losses` in the weights of one optimizer. No other weight gets a gradient.

        To accumulate, give a generator with the losses of each batch from `draw`.
        """
        runner, wrapper = self.runner, self.runner.optim_wrapper[optimizer]
        turns = runner.accumulation_steps
        if isinstance(losses, Mapping) and turns > 1:
            raise UserError(f"{type(self).__name__} can't accumulate. Raise the batch size.")
        pending = iter([losses] if isinstance(losses, Mapping) else losses)
        step, log_vars = f"{self.iter}/{next(self._steps)}", LogVars()
        buffers = [(each, each.clone()) for each in self.model.buffers()] if turns > 1 else []
        for turn in range(turns):
            # Give each accumulated batch the buffers and the seed that it would get on a rank of
            # its own. Write through .data so that autograd's version check doesn't see the change.
            for buffer, before in buffers:
                buffer.data.copy_(before)
            reseed(runner.seed, f"step/{step}/{turn * runner.world_size + runner.rank}")
            loss, parts = self.model.parse_losses(next(pending))
            with torch.autocast(get_device(), enabled=False):
                wrapper.backward(loss / turns, inputs=wrapper.trainable())
            for name, value in parts.items():
                log_vars[name] = log_vars.get(name, 0) + value.detach() / turns
        with torch.autocast(get_device(), enabled=False):
            wrapper.step()
            wrapper.zero_grad()
        del log_vars["loss"]
        return log_vars

    def run_iter(self, data_batch: Any) -> None:
        hook_arguments = dict(batch_idx=self._iter, data_batch=data_batch)
        self.runner.call_hook("before_train_iter", **hook_arguments)
        self._steps = count()
        with self.runner.autocast():
            log_vars = self.update(self._batches(data_batch))
        self.runner.call_hook("after_train_iter", **hook_arguments, outputs=log_vars)
        self._iter += 1

    def _batches(self, source: Any) -> Iterator[DomainBatch]:
        while True:
            yield self.prepare(source)
            source = next(self.dataloader_iterator)

    def prepare(self, source: Any) -> Any:
        """Join a source batch with a batch of each other domain, in the adapter's own form."""
        return self.model.prepare(source, *map(next, (self.target_batches, *self.other_batches)))


@LOOPS.register_module()
class JointLoop(AdaptationLoop):
    """One step on all of the adapter's `losses`. Gradient reversal makes it adversarial."""

    adapter_methods = ("losses",)

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        return self.step("joint", map(self.model.losses, self.draw(batches)))
