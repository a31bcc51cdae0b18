"""What happens between updates."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import broadcast
from mmengine.hooks import EMAHook, Hook
from mmengine.registry import HOOKS, MODELS

from mmuda.errors import UserError
from mmuda.evaluation import ap50_of
from mmuda.methods.self_training.augmentation import StrongView
from mmuda.models import Adapter
from mmuda.models.fast.folded_norm import fixed_weights
from mmuda.models.gradient_reversal import GradientReversal


@HOOKS.register_module()
class FreezeHook(Hook):
    """Freezes the detector's weights whose names match a pattern, such as `backbone.conv1.*`.

    `norm_layers` freezes those of every BN layer too, whatever they are called.
    """

    def __init__(self, patterns: Sequence[str] = (), norm_layers: bool = False) -> None:
        self.patterns = patterns
        self.norm_layers = norm_layers

    def before_train(self, runner: Any) -> None:
        detector = runner.detector
        weights = dict(detector.named_parameters())
        for pattern in self.patterns:
            matches = [weights[name] for name in weights if fnmatchcase(name, pattern)]
            if not matches:
                raise UserError(f"FreezeHook: no weight's name matches '{pattern}'. Correct it.")
            for weight in matches:
                weight.requires_grad_(False)
        if self.norm_layers:
            for module in detector.modules():
                if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                    module.requires_grad_(False)


@HOOKS.register_module()
class DetectorEMAHook(EMAHook):
    """mmengine's `EMAHook` on the detector alone: the average is validated, saved and handed on.

    `momentum` is the share of the newest weights, that is, 1 - decay.
    """

    def before_run(self, runner: Any) -> None:
        self.src_model = runner.detector
        self.ema_model = MODELS.build(self.ema_cfg, default_args=dict(model=self.src_model))
        if isinstance(runner.model, Adapter):
            runner.model.use_average(self.ema_model.module)


@HOOKS.register_module()
class ReversalRampHook(Hook):
    """Raises reversed gradients from nothing to their full weight, as the critic comes to mean
    something. `steepness` 5 reaches half at a ninth of the stage."""

    def __init__(self, steepness: float = 5.0) -> None:
        self.steepness = steepness

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        for module in runner.model.modules():
            if isinstance(module, GradientReversal):
                module.ramp = math.tanh(self.steepness * runner.iter / runner.max_iters)


class ShareBuffersHook(Hook):
    """Ends a stage with rank 0's BN statistics everywhere: they are the ones that get saved, so
    they must be the ones that get scored."""

    priority = "HIGHEST"

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_last_train_iter(runner):
            for buffer in runner.model.buffers():
                broadcast(buffer)


class FixedWeightsHook(Hook):
    """Validation and testing change no weight, so their BN layers are folded once."""

    def before_val_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:  # By now, any average has been swapped in.
            self._fixed = ExitStack()
            self._fixed.enter_context(fixed_weights(runner.detector))

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        self._fixed.close()

    before_test_iter, after_test_epoch = before_val_iter, after_val_epoch


@HOOKS.register_module()
class QuickValHook(Hook):
    """Validates in training's mixed precision, if it has one, until the stage's end."""

    def before_val(self, runner: Any) -> None:
        if dtype := runner.wrappers[0].cast_dtype:
            torch.set_autocast_dtype(get_device(), dtype)  # The loop takes the default.
            runner.val_loop.fp16 = runner.iter < runner.max_iters


class KeepMetricsHook(Hook):
    """The latest validation's result, the iteration at which it ran, and each one's AP50."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}
        self.iteration: int | None = None
        self.scores: list[list[Any]] = []

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self.scores = checkpoint["meta"].get("scores", [])

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["scores"] = list(self.scores)

    def before_val(self, runner: Any) -> None:
        self._began = time.monotonic()

    def after_val(self, runner: Any) -> None:
        runner.checking_seconds += time.monotonic() - self._began

    def after_val_epoch(self, runner: Any, metrics: dict[str, float] | None = None) -> None:
        numbers = {
            name: value for name, value in (metrics or {}).items() if isinstance(value, Real)
        }
        self.metrics = {name: float(value) for name, value in numbers.items()}
        self.iteration = runner.iter
        self.scores.append([runner.iter, ap50_of(self.metrics)])


@HOOKS.register_module()
class StrongViewHook(Hook):
    """Replaces each training image by a `StrongView` of it, whatever the pipeline."""

    def __init__(self, **view: Any) -> None:
        self.view = StrongView(**view)

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        data_batch["inputs"] = [self.view(image) for image in data_batch["inputs"]]
