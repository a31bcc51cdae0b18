"""Start the process group, and let the main rank work or print for all ranks."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any, cast

import torch
from mmengine.dist import (
    broadcast_object_list,
    init_dist,
    is_distributed,
    is_main_process,
    master_only,
)

from mmuda.device import on_gpu
from mmuda.errors import UserError


def join_process_group(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Use the config's backend (NCCL) on GPUs. mmengine's start-up needs a GPU, so without one
    this starts gloo itself. A process that torchrun started is recognised without `launcher`."""
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
        launcher = "pytorch"
    if launcher != "none" and not is_distributed():
        if launcher == "pytorch" and not on_gpu():
            timeout = timedelta(seconds=dist_cfg.get("timeout", 1800))
            torch.distributed.init_process_group("gloo", timeout=timeout)
        else:
            init_dist(launcher, **dist_cfg)
        atexit.register(_leave)
    wait_for_all()  # Create the group for long waits now, while the ranks are together.


def wait_for_all() -> None:
    """A barrier for work of unknown length, such as a scan of the data. It still fails at once
    when a rank dies, since that closes its sockets."""
    if is_distributed():
        torch.distributed.barrier(_patient_group())


def on_main_rank[Outcome](work: Callable[[], Outcome]) -> Outcome:
    """Only the main rank does `work`. All ranks then get its result, or its `UserError`."""
    wait_for_all()
    shared: list[Any] = [None]
    if is_main_process():
        try:
            shared[0] = work()
        except UserError as error:
            shared[0] = error
    wait_for_all()
    broadcast_object_list(shared)
    if isinstance(shared[0], UserError):
        raise shared[0]
    return cast(Outcome, shared[0])


@master_only
def say(text: str) -> None:
    print(text, flush=True)


@cache
def _patient_group() -> Any:
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))


def _leave() -> None:
    """Gloo's threads abort the process if they outlive the interpreter."""
    _patient_group.cache_clear()
    if is_distributed():
        torch.distributed.destroy_process_group()
