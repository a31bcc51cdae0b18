"""A stage's progress bar."""

import sys
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from tqdm import tqdm

from mmuda.engine.stage.trainer import StageTrainer


class ProgressHook(Hook):
    """A stage's bar, with the time left in the stage and, at this pace, in the whole run."""

    def __init__(self, title: str, later_iters: int) -> None:
        self.title, self.later_iters = title, later_iters

    @master_only
    def before_train(self, runner: StageTrainer) -> None:
        self.bar = tqdm(
            desc=self.title,
            disable=not runner.max_iters,
            initial=runner.iter,
            total=runner.max_iters,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 20,
            maxinterval=60,
        )

    @master_only
    def after_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        done = runner.iter + 1
        pace = self.bar.format_dict["elapsed"] / (done - self.bar.initial)
        left = tqdm.format_interval(pace * (runner.max_iters - done + self.later_iters))
        self.bar.set_postfix_str(f"run ends in about {left}", refresh=False)
        self.bar.update()
        if done == runner.max_iters:
            self.bar.close()
