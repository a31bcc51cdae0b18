"""Save checkpoints to resume from, at intervals and when a signal stops the run."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce, barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop

from mmuda.engine.stage.trainer import StageTrainer

RESUME_PATTERN = "resume_*.pth"
_LONGEST_GAP_SECONDS = 14 * 60
_SHORTEST_GAP_ITERS = 10  # Saving takes about as long as a step.


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.signal = number


@contextmanager
def handling_signals(handler: Any) -> Iterator[None]:
    """Handle SIGINT and SIGTERM. This does nothing outside the main thread, which alone can."""
    main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if main else ()
    earlier = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, was in earlier.items():
            signal.signal(stop, was)


def stop_now(number: int, _frame: Any = None) -> None:
    raise Stopped(number)


class ResumePointHook(Hook):
    """Saves every tenth of a stage, every 15 minutes and on a signal. Only the newest is kept."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.signal, self._signalled = 0, 0.0

    def stop_soon(self, number: int, _frame: Any) -> None:
        # A launcher passes Ctrl-C on, so a rank sees it twice; a user's second one comes later.
        if self.signal and number == signal.SIGINT and time.monotonic() - self._signalled > 1:
            stop_now(number)
        self.signal, self._signalled = number, time.monotonic()

    def before_train(self, runner: StageTrainer) -> None:
        self._saved_iter, self._saved_time = runner.iter, time.monotonic()

    def after_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        # At the end of an epoch, wait for `after_train_epoch`: the schedulers have yet to step.
        if not (_by_epoch(runner) and (runner.iter + 1) % len(runner.train_dataloader) == 0):
            self._consider(runner, runner.iter + 1, runner.epoch)

    def after_train_epoch(self, runner: StageTrainer) -> None:
        if _by_epoch(runner):
            self._consider(runner, runner.iter, runner.epoch + 1)

    def stop_if_signalled(self, runner: StageTrainer) -> None:
        """For a signal that came after the last update."""
        self._consider(runner, runner.iter, runner.epoch)

    def save(self, runner: StageTrainer, done: int, epoch: int = 0) -> None:
        name = RESUME_PATTERN.replace("*", str(done))
        runner.save_checkpoint(runner.work_dir, name, meta=dict(iter=done, epoch=epoch))
        remove_resume_points(Path(runner.work_dir), but=name)
        self._saved_iter, self._saved_time = done, time.monotonic()

    def _consider(self, runner: StageTrainer, done: int, epoch: int) -> None:
        late = time.monotonic() - self._saved_time > _LONGEST_GAP_SECONDS
        votes = torch.tensor([self.signal, late])
        all_reduce(votes, "max")
        stop, late = votes.tolist()
        due = late or done - self._saved_iter >= max(runner.max_iters // 10, _SHORTEST_GAP_ITERS)
        if not all(wrapper.should_update() for wrapper in runner.wrappers):
            return  # Partly accumulated gradients can't be saved.
        # Don't save weights that may be what makes the loss non-finite.
        sound = not any(wrapper.skipped_in_a_row for wrapper in runner.wrappers)
        if sound and (stop or (due and done < runner.max_iters)):
            self.save(runner, done, epoch)
        if stop:
            barrier()
            stop_now(stop)


def _by_epoch(runner: StageTrainer) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def remove_resume_points(folder: Path, but: str = "") -> None:
    """Also removes the temporary files that a killed process has left."""
    if is_main_process():
        for path in (*folder.glob(RESUME_PATTERN), *folder.glob(".*.partial")):
            if path.name != but:
                path.unlink()
