"""mmdet's `with_cp` and mmengine's `activation_checkpointing` use torch's older, reentrant form,
which refuses a backward pass to chosen weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from torch.utils.checkpoint import checkpoint


@contextmanager
def non_reentrant_checkpoints() -> Iterator[None]:
    newer = partial(checkpoint, use_reentrant=False)
    with (
        patch("torch.utils.checkpoint.checkpoint", newer),
        patch("mmengine.runner.activation_checkpointing.checkpoint", newer),
    ):
        yield
