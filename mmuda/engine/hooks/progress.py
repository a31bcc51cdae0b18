"""What a run shows in the terminal."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from tqdm import tqdm

from mmuda.errors import report_findings


@master_only
def say(text: str) -> None:
    print(text, flush=True)


@master_only
def report_problems(problems: Sequence[str], notes: Sequence[str] = ()) -> None:
    report_findings(problems, notes)


def closing_table(stages: Sequence[Mapping[str, Any]]) -> str:
    rows = [("stage", "iterations", "time", "target AP50")]
    for stage in stages:
        ap50 = "-" if stage["target_ap50"] is None else f"{stage['target_ap50']:.1f}"
        rows.append((stage["name"], stage["iters"], tqdm.format_interval(stage["seconds"]), ap50))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{row[0]:<{width}}{row[1]:>12}{row[2]:>9}{row[3]:>13}" for row in rows)


class ProgressHook(Hook):
    """A stage's bar, with the time left in the stage and, at this pace, in the whole run."""

    def __init__(self, title: str, later_iters: int) -> None:
        self.title = title
        self.later_iters = later_iters

    @master_only
    def before_train(self, runner: Any) -> None:
        self.bar = tqdm(
            desc=self.title,
            initial=runner.iter,
            total=runner.max_iters,
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 20,
            maxinterval=60,
        )

    @master_only
    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        done = runner.iter + 1
        pace = self.bar.format_dict["elapsed"] / (done - self.bar.initial)
        left = tqdm.format_interval(pace * (runner.max_iters - done + self.later_iters))
        self.bar.set_postfix_str(f"run ends in about {left}", refresh=False)
        self.bar.update()
        if done == runner.max_iters:
            self.bar.close()
