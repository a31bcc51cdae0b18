"""Hooks around validation."""

import time
from contextlib import ExitStack
from numbers import Real
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmuda.engine.stage.trainer import StageTrainer
from mmuda.evaluation import ap50_of
from mmuda.models.fast.folded_norm import fixed_weights


class FixedWeightsHook(Hook):
    """Validation and testing change no weight, so their BN layers are folded once."""

    def before_val_iter(self, runner: StageTrainer, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:  # By now, any EMA weights have been swapped in.
            self._fixed = ExitStack()
            self._fixed.enter_context(fixed_weights(runner.detector))

    def after_val_epoch(self, runner: StageTrainer, metrics: Any = None) -> None:
        self._fixed.close()

    before_test_iter, after_test_epoch = before_val_iter, after_val_epoch


@HOOKS.register_module()
class QuickValHook(Hook):
    """Validates in training's mixed precision, if it has one, until the stage's end."""

    def before_val(self, runner: StageTrainer) -> None:
        if dtype := runner.wrappers[0].cast_dtype:
            torch.set_autocast_dtype(get_device(), dtype)  # The loop uses the default type.
            runner.val_loop.fp16 = runner.iter < runner.max_iters


class KeepMetricsHook(Hook):
    """Records the latest validation's metrics and iteration, and the AP50 of every validation."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}
        self.iteration: int | None = None
        self.scores: list[list[Any]] = []

    def after_load_checkpoint(self, runner: StageTrainer, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self.scores = checkpoint["meta"].get("scores", [])

    def before_save_checkpoint(self, runner: StageTrainer, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"]["scores"] = list(self.scores)

    def before_val(self, runner: StageTrainer) -> None:
        self._began = time.monotonic()

    def after_val(self, runner: StageTrainer) -> None:
        runner.checking_seconds += time.monotonic() - self._began

    def after_val_epoch(
        self, runner: StageTrainer, metrics: dict[str, float] | None = None
    ) -> None:
        reported = (metrics or {}).items()
        self.metrics = {name: float(value) for name, value in reported if isinstance(value, Real)}
        self.iteration = runner.iter
        self.scores.append([runner.iter, ap50_of(self.metrics)])


class ShareBuffersHook(Hook):
    """Ends a stage with rank 0's BN statistics everywhere: they are the ones that get saved, so
    they must be the ones that get scored."""

    priority = "HIGHEST"

    def after_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        if self.is_last_train_iter(runner):
            for buffer in runner.model.buffers():
                broadcast(buffer)
