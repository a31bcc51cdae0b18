"""Data loader workers that outlast a signal, and that end when their loader does."""

import signal
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from mmuda.errors import UserError


class SupervisedLoader:
    """Stands in for `loader`. Schedulers signal every process of a job, so the workers ignore
    signals and keep loading while the main process saves a checkpoint."""

    def __init__(self, loader: DataLoader) -> None:
        loader.worker_init_fn = partial(_ignore_signals, loader.worker_init_fn)
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        batches: Any = iter(self.loader)
        try:
            yield from batches
        except UserError as error:  # torch puts the worker's traceback before the message.
            raise UserError(str(error).rpartition("UserError: ")[2].strip()) from error
        finally:
            # At exit, Python would send the workers SIGTERM and then wait for them forever.
            if self.loader.num_workers:
                batches._shutdown_workers()


def _ignore_signals(then: Callable[[int], None] | None, worker: int) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    if then:
        then(worker)
