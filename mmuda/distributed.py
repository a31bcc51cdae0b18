"""mmengine's distributed start-up needs a GPU."""

import atexit
import os
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from mmengine.dist import init_dist, is_distributed

from mmuda.device import on_gpu


def join_process_group(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Use the config's backend (NCCL) on GPUs, and gloo without them. torchrun needs no naming."""
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
        launcher = "pytorch"
    if launcher != "none" and not is_distributed():
        if launcher == "pytorch" and not on_gpu():
            timeout = timedelta(seconds=dist_cfg.get("timeout", 1800))
            torch.distributed.init_process_group("gloo", timeout=timeout)
        else:
            init_dist(launcher, **dist_cfg)
        atexit.register(_leave)
    wait_for_all()  # Makes its group now, while the ranks are together.


def wait_for_all() -> None:
    """A barrier for work of unknown length, such as a scan of the data. It still fails at once
    when a rank dies, since that closes its sockets."""
    if is_distributed():
        torch.distributed.barrier(_patient_group())


@cache
def _patient_group() -> Any:
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))


def _leave() -> None:
    """Gloo's threads abort the process if they outlive the interpreter."""
    _patient_group.cache_clear()
    if is_distributed():
        torch.distributed.destroy_process_group()
