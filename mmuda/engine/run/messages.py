"""What a run tells the user when it ends, or when the machine runs out of something."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from mmuda.engine.run.folder import REPORT_FILE
from mmuda.errors import UserError, is_full_disk


def describe_run(summary: dict[str, Any], folder: Path) -> str:
    rows = [("stage", "iterations", "time", "target AP50")]
    for stage in summary["stages"]:
        ap50 = "-" if stage["target_ap50"] is None else f"{stage['target_ap50']:.1f}"
        rows.append((stage["name"], stage["iters"], tqdm.format_interval(stage["seconds"]), ap50))
    width = max(len(row[0]) for row in rows)
    lines = ["", *(f"{row[0]:<{width}}{row[1]:>12}{row[2]:>9}{row[3]:>13}" for row in rows), ""]
    if summary["stages"][-1]["target_ap50"] is not None:
        lines.append("AP50 is each stage's last checkpoint on the val data, which decided nothing.")
    if guard := summary.get("guard"):
        lines.append(
            f"The guard chose iteration {guard['iter']} of '{guard['stage']}'. {guard['reason']}"
        )
        if guard["target_ap50"] is not None:
            lines[-1] += f" Its AP50 on the val data is {guard['target_ap50']:.1f}."
    lines.append(f"The detector from the stage '{summary['selected']}' is in {folder}")
    if (folder / REPORT_FILE).exists():
        lines.append(f"The report is {folder / REPORT_FILE}")
    return "\n".join(lines)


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
