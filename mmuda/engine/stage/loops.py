"""The order of each method's updates."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from operator import add
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop
from torch import Tensor

from mmuda.datasets.sampling import fixed_sample
from mmuda.engine.stage.seeds import reseed
from mmuda.errors import UserError
from mmuda.models.adapter import DomainBatch, Losses

LogVars = dict[str, Tensor]
_CALIBRATION_IMAGES = 100


class AdaptationLoop(IterBasedTrainLoop):
    """Draws from the source and the target, and steps an adapter's optimizers by name.

    An iteration is one update of the method, however many batches each step accumulates.
    """

    def __init__(
        self, runner: Any, dataloader: Any, max_iters: int, val_interval: int | None = None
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
        return list(islice(batches, self.runner.accumulated))

    def step(self, optimizer: str, losses: Losses | Iterable[Losses]) -> LogVars:
        """Descend `losses` in the weights of one optimizer. No other weight gets a gradient.

        To accumulate, give a generator with the losses of each batch from `draw`.
        """
        runner, wrapper = self.runner, self.runner.optim_wrapper[optimizer]
        if isinstance(losses, Mapping) and runner.accumulated > 1:
            raise UserError(f"{type(self).__name__} can't accumulate. Raise the batch size.")
        pending = iter([losses] if isinstance(losses, Mapping) else losses)
        step, log_vars = f"{self.iter}/{next(self._steps)}", LogVars()
        buffers = [(b, b.clone()) for b in self.model.buffers()] if runner.accumulated > 1 else []
        for turn in range(runner.accumulated):
            # An accumulated batch meets the draws and the spectral norms that a rank's would.
            for buffer, before in buffers:
                buffer.data.copy_(before)  # Unseen by the graphs that hold it.
            reseed(runner.seed, f"step/{step}/{turn * runner.world_size + runner.rank}")
            loss, parts = self.model.parse_losses(next(pending))
            with torch.autocast(get_device(), enabled=False):
                wrapper.backward(loss / runner.accumulated, inputs=wrapper.trainable())
            for name, value in parts.items():
                log_vars[name] = log_vars.get(name, 0) + value.detach() / runner.accumulated
        with torch.autocast(get_device(), enabled=False):
            wrapper.step()
            wrapper.zero_grad()
        del log_vars["loss"]
        return log_vars

    def run_iter(self, data_batch: Any) -> None:
        hook_arguments = dict(batch_idx=self._iter, data_batch=data_batch)
        self.runner.call_hook("before_train_iter", **hook_arguments)
        self._steps = count()
        any_wrapper = next(self.runner.optim_wrapper.values())  # They share one precision.
        with any_wrapper.optim_context(self.model):
            log_vars = self.update(self._batches(data_batch))
        self.runner.call_hook("after_train_iter", **hook_arguments, outputs=log_vars)
        self._iter += 1

    def _batches(self, source: Any) -> Iterator[DomainBatch]:
        while True:
            yield self._batch(source)
            source = next(self.dataloader_iterator)

    def _batch(self, source: Any) -> Any:
        return self.model.prepare(source, *map(next, (self.target_batches, *self.other_batches)))


@LOOPS.register_module()
class GlobalAlignmentLoop(AdaptationLoop):
    """Phase 1. For the first `warmup_iters`, only the critic learns.

    With `fresh_batches` every step draws its own batch, as in the paper; without, the steps of an
    iteration share one pass through the backbones.
    """

    def __init__(
        self,
        runner: Any,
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
        model, log_vars = self.model, LogVars()
        aligning = self.iter >= self.warmup_iters
        # Holding the graphs of several batches would undo what accumulation saves.
        reusing = aligning and not self.fresh_batches and self.runner.accumulated == 1
        for step in range(self.critic_steps):
            if step == 0 or self.fresh_batches:
                drawn = self.draw(batches)
                with torch.set_grad_enabled(reusing):
                    features = [model.features(batch) for batch in drawn]
            log_vars = self.step("critic", (model.critic_loss(*pair) for pair in features))
        if not aligning:
            return log_vars
        targets: Iterable[Any] = [target for _, target in features]
        if not reusing:
            targets = map(
                model.target_features, self.draw(batches) if self.fresh_batches else drawn
            )
        return log_vars | self.step("backbone", map(model.alignment_loss, targets))


@LOOPS.register_module()
class LocalAlignmentLoop(AdaptationLoop):
    """Phase 2."""

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """Move the critic and the RPN against each other, then keep the heads detecting."""
        model = self.model
        drawn = [(batch.source, *model.features(batch)) for batch in self.draw(batches)]
        critic_losses = (model.critic_loss(source, target) for _, source, target in drawn)
        detection_losses = (model.detection_loss(images, source) for images, source, _ in drawn)
        return self.step("alignment", critic_losses) | self.step("detection", detection_losses)


@LOOPS.register_module()
class JointLoop(AdaptationLoop):
    """One step on all of the adapter's `losses`. Gradient reversal makes it adversarial."""

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        return self.step("joint", map(self.model.losses, self.draw(batches)))


@LOOPS.register_module()
class RegionAlignmentLoop(AdaptationLoop):
    """SCDA. Its four steps share one pass through the detector."""

    def update(self, batches: Iterator[Any]) -> LogVars:
        model, drawn = self.model, self.draw(batches)
        return (
            self.step("discriminators", map(model.discriminator_losses, drawn))
            | self.step("estimator", map(model.estimator_losses, drawn))
            | self.step("decoders", map(model.decoder_losses, drawn))
            | self.step("detector", map(model.detector_losses, drawn))
        )


@LOOPS.register_module()
class CycleGANLoop(AdaptationLoop):
    def update(self, batches: Iterator[Any]) -> LogVars:
        model, drawn = self.model, self.draw(batches)
        log_vars = self.step("generators", map(model.generator_losses, drawn))
        log_vars |= self.step("discriminators", map(model.discriminator_losses, drawn))
        model.remember(drawn)
        return log_vars


@LOOPS.register_module()
class LabellerLoop(AdaptationLoop):
    """`warmup_iters` on the source; the rest is `rounds` rounds on the source and on the target
    as the heads labelled it when the round began."""

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_iters: int,
        warmup_iters: int,
        rounds: int,
        val_interval: int | None = None,
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval)
        self.warmup_iters = warmup_iters
        self.round_iters = max(-(-(max_iters - warmup_iters) // rounds), 1)

    def update(self, batches: Iterator[Any]) -> LogVars:
        model, since = self.model, self.iter - self.warmup_iters
        if since >= 0 and since % self.round_iters == 0:
            model.renew_teacher()
        drawn = self.draw(batches)
        if since < 0:
            halves = self.draw(batches)
        else:
            halves = self.draw(map(model.self_labelled, self.target_batches))
        return self.step("joint", map(model.losses, map(add, drawn, halves, strict=True)))

    def _batch(self, source: Any) -> Any:
        return self.model.labelled(source)
