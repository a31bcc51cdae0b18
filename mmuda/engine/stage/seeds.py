"""Derive every random draw of a run from the run's seed."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(seed: int, purpose: str) -> int:
    """A seed that is unrelated to the one for any other purpose, and the same on every rank."""
    # Three bytes leave room for what mmengine adds per rank and worker.
    return int.from_bytes(_digest(seed, purpose)[:3], "big")


def reseed(seed: int, purpose: str, *, gpu: bool = True) -> None:
    """Make all random draws from here on depend on these two values alone.

    Training does so for every sample and batch, so no random state has to be saved or protected.
    """
    value = int.from_bytes(_digest(seed, purpose)[:4], "big")
    random.seed(value)
    np.random.seed(value)
    torch.default_generator.manual_seed(value)
    if gpu and torch.cuda.is_initialized():
        torch.cuda.manual_seed(value)


def _digest(seed: int, purpose: str) -> bytes:
    return hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
