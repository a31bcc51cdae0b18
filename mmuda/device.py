"""Choose the device that a command computes on. All other code asks mmengine's `get_device`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mmengine.device.utils
import torch
from mmengine.device import get_device

from mmuda.errors import UserError


def use_device(name: str | None) -> None:
    """Compute on `name` from here on, and say so. The default is the GPU, if there is one.

    A GPU that torch can't use is an error: the CPU would be far slower, and train another preset.
    """
    name = str(name or ("cuda" if _has_nvidia_gpu() else "cpu"))
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise UserError(f"There is no --device '{name}'. Choose cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.index is not None and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError(
            f"--device {name} would put every process on one GPU. Use --device cuda, and choose "
            "the GPUs with CUDA_VISIBLE_DEVICES."
        )
    try:
        if device.type == "cuda":
            torch.cuda.init()
            torch.cuda.set_device(_own_gpu() if device.index is None else device.index)
        torch.ones(1, device=device).add(1).item()  # A GPU that is too old fails only here.
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"torch {torch.__version__} can't use the GPU ({name}): {cause}. Install a driver and "
            "a build of torch that suit it, or add --device cpu."
        ) from error
    mmengine.device.utils.DEVICE = device.type
    if os.environ.get("RANK", "0") == "0":
        print(f"device: {describe_device()}", file=sys.stderr)


def describe_device() -> str:
    if on_gpu():
        return f"cuda:{torch.cuda.current_device()} ({torch.cuda.get_device_name()})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if get_device() == "cpu" else get_device()


def on_gpu() -> bool:
    return bool(get_device() == "cuda")


def _has_nvidia_gpu() -> bool:
    """Whether the machine has one that the user hasn't hidden, even if torch can't see it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if torch.cuda.device_count() or any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    tool = shutil.which("nvidia-smi")
    return bool(tool and subprocess.run([tool, "-L"], capture_output=True).stdout[:4] == b"GPU ")


def _own_gpu() -> int:
    """The one that a launcher means for this process."""
    rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID")
    return int(rank) % torch.cuda.device_count() if rank else torch.cuda.current_device()
