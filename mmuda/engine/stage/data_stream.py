"""Training data that can start at any batch, without loading the ones before it."""

import signal
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from mmengine.dataset import InfiniteSampler
from mmengine.dist import get_dist_info
from torch.utils.data import DataLoader, Dataset

from mmuda.device import on_gpu
from mmuda.engine.stage.seeds import reseed
from mmuda.errors import UserError

_Key = tuple[int, str]  # A sample's index, and its place in the stream.


class SupervisedLoader:
    """Wraps a loader, so that its workers survive a signal and end when the iteration does.

    Job schedulers signal every process of a job. The workers must keep loading while the main
    process finishes its step and saves a checkpoint.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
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


class DataStream(SupervisedLoader):
    """A training loader that can be resumed exactly.

    A batch, its augmentation and the model's random draws on it depend only on `seed` and on the
    batch's number, whichever rank or worker handles it.
    """

    def __init__(self, loader: DataLoader[Any], seed: int) -> None:
        super().__init__(loader)
        self.seed = seed
        self.rank, self.ranks = get_dist_info()
        self.drawn = 0  # The batches that each rank has drawn.
        self.waited_seconds = 0.0
        self.recent_images: list[str] = []
        self._pass: Generator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """The rest of the current pass through the data."""
        self._pass = self._rest_of_pass()
        return self._pass

    def forever(self) -> Iterator[Any]:
        while True:
            yield from self

    def close(self) -> None:
        """End the workers."""
        if self._pass:
            self._pass.close()

    def state_dict(self) -> dict[str, int]:
        return {"batches": self.drawn * self.ranks}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.drawn = state["batches"] // self.ranks

    def _rest_of_pass(self) -> Generator[Any]:
        stock, asked = self.loader, time.monotonic()
        loader = DataLoader(
            _Seeded(stock.dataset, self.seed),
            batch_sampler=self._keys(self.drawn),
            collate_fn=partial(_collate, stock.collate_fn),
            num_workers=stock.num_workers,
            prefetch_factor=stock.prefetch_factor,
            pin_memory=stock.pin_memory and on_gpu(),
            worker_init_fn=stock.worker_init_fn,
            generator=torch.Generator(),
        )
        for number, batch in SupervisedLoader(loader):
            self.drawn += 1
            self.waited_seconds += time.monotonic() - asked
            if isinstance(batch, dict):
                samples = batch.get("data_samples", ())
                self.recent_images += [str(sample.get("img_path")) for sample in samples]
            reseed(self.seed, number)
            yield batch
            asked = time.monotonic()

    def _keys(self, start: int) -> Iterator[list[_Key]]:
        order: Any = self.loader.batch_sampler
        sampler: Any = getattr(order, "sampler", self.loader.sampler)
        if isinstance(sampler, InfiniteSampler):
            # Ranks take turns in one stream of batches, so their number doesn't change the stream.
            sampler.rank, sampler.world_size = 0, 1
            sampler.indices = sampler._indices_of_rank()
            skipped, batches = start, islice(order, self.rank, None, self.ranks)
        else:
            epoch, skipped = divmod(start, len(self))
            sampler.set_epoch(epoch)
            batches = order
        for count, batch in enumerate(islice(batches, skipped, None), start):
            number = count * self.ranks + self.rank
            yield [(index, f"{number}/{slot}") for slot, index in enumerate(batch)]


class _Seeded(Dataset[Any]):
    def __init__(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, key: _Key) -> tuple[str, Any]:
        index, place = key
        reseed(self.seed, place, gpu=False)
        return place.partition("/")[0], self.dataset[index]


def _collate(collate: Any, samples: list[tuple[str, Any]]) -> tuple[str, Any]:
    return samples[0][0], collate([sample for _, sample in samples])
