"""mmengine's distributed start-up needs a GPU."""

import atexit
from datetime import timedelta
from typing import Any

import torch
from mmengine.dist import init_dist, is_distributed


def join_process_group(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Use the config's backend (NCCL) on GPUs, and gloo without them."""
    if launcher == "none" or is_distributed():
        return
    if launcher == "pytorch" and not torch.cuda.is_available():
        timeout = timedelta(seconds=dist_cfg.get("timeout", 1800))
        torch.distributed.init_process_group("gloo", timeout=timeout)
    else:
        init_dist(launcher, **dist_cfg)
    atexit.register(_leave)


def _leave() -> None:
    """Gloo's threads abort the process if they outlive the interpreter."""
    if is_distributed():
        torch.distributed.destroy_process_group()
