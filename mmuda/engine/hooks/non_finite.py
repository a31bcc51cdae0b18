"""What follows a step that the optimizer wrappers skipped."""

from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from torch.nn.modules.batchnorm import _BatchNorm

from mmuda.errors import some_of

PATIENCE = 5


class NonFiniteHook(Hook):
    """Names the loss and the images, and gives the stage up after `PATIENCE` steps in a row."""

    priority = "VERY_HIGH"

    def before_train(self, runner: Any) -> None:
        self.norms = [m for m in runner.model.modules() if isinstance(m, _BatchNorm)]

    def before_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        # A forward pass that isn't finite would stay in the BN statistics.
        self.statistics = [
            (buffer, buffer.clone()) for m in self.norms if m.training for buffer in m.buffers()
        ]

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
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
            runner.give_up(f"{skipped} steps in a row were skipped, the last because {what}")
