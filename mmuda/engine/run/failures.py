"""Say what to do about a machine that ran out of something."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from mmuda.errors import UserError, is_full_disk


@contextmanager
def explaining_shortages(run: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, MemoryError) as error:
        # torch.save hides the disk's error behind one of its own.
        if any(is_full_disk(cause) for cause in (error, error.__context__)):
            raise UserError(
                f"The disk that holds {run} is full. Free some space, or move the folder, and add "
                "--resume. The last checkpoint is intact."
            ) from error
        if isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or (
            "can't allocate memory" in str(error)
        ):
            raise UserError(
                "Out of memory. Start again with a lower train_dataloader.batch_size, at the top "
                "level or in the stage that failed, and make up for it with accumulative_counts in "
                "that stage's optim_wrapper. Smaller images and mixed precision also help."
            ) from error
        raise
