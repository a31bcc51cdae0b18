"""Explain a step that was skipped for a non-finite loss or gradient."""

from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from torch.nn.modules.batchnorm import _BatchNorm

from mmuda.engine.stage.loops import LogVars
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import some_of

PATIENCE = 5


class NonFiniteHook(Hook):
    """Logs the loss and the images, and stops the stage after `PATIENCE` such steps in a row."""

    priority = "VERY_HIGH"

    def before_train(self, runner: StageTrainer) -> None:
        self.norms = [m for m in runner.model.modules() if isinstance(m, _BatchNorm)]

    def before_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        # Keep the BN statistics, since a non-finite forward pass would ruin them.
        self.statistics = [
            (buffer, buffer.clone()) for m in self.norms if m.training for buffer in m.buffers()
        ]

    def after_train_iter(self, runner: StageTrainer, outputs: LogVars, **_: Any) -> None:
        images = [path for stream in runner.streams.values() for path in stream.recent_images]
        for stream in runner.streams.values():
            stream.recent_images.clear()
        skipped = max(wrapper.skipped_in_a_row for wrapper in runner.wrappers)
        if not skipped:
            return
        for buffer, before in self.statistics:
            buffer.copy_(before)
        losses = [name for name, value in outputs.items() if not torch.isfinite(value)]
        ranks = all_gather_object(([name for name in losses if name != "loss"], images))
        losses, images = next((rank for rank in ranks if rank[0]), ranks[0])
        what = f"{some_of(losses) or 'the gradient'} is not finite on {some_of(images)}"
        runner.logger.warning(f"Skipped the step of iteration {runner.iter + 1}: {what}")
        if skipped >= min(PATIENCE, runner.max_iters):
            runner.stop_diverged(f"{skipped} steps in a row were skipped, the last because {what}")
