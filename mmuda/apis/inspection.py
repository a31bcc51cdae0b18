"""`mmuda inspect`: what a data set holds, and what a run would skip. It imports no torch."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from mmuda.datasets.classes import ClassMap
from mmuda.datasets.discovery.labelled import read_everything
from mmuda.datasets.images.overlap import exact_copies
from mmuda.datasets.records import Collection
from mmuda.errors import some_of
from mmuda.files import StrPath

PERCENTILES = (0, 5, 50, 95, 100)


class Inspection(TypedDict):
    """`mmuda inspect --json` prints the first five keys. Sizes are `PERCENTILES`, in pixels."""

    format: str
    images: int
    boxes: dict[str, int]
    dropped: int
    problems: list[str]
    splits: dict[str, int]
    image_sizes: list[float]  # the longer side
    box_sizes: list[float]  # the square root of the area
    most_boxes: int  # in one image
    notes: list[str]


def inspect(data: StrPath, *, classes: Sequence[str] | None = None) -> Inspection:
    """Read all splits of a data set, or a folder of images. Regions to ignore aren't counted."""
    whole = read_everything(Path(data))
    kept, notes = whole, list(whole.notes)
    if classes:
        kept = ClassMap.parse(classes).apply(whole)
        if absent := set(kept.classes).difference(kept.classes_with_boxes()):
            notes.append(
                f"--classes: there is no box for {some_of(sorted(absent))}, so training would "
                f"refuse this data. It has: {some_of(whole.classes_with_boxes(), 30) or 'no boxes'}"
            )
    counts: Counter[str] = Counter()
    sizes, crowds, difficult = [], 0, 0
    for record in kept.records:
        crowds += len({box.corners for box in record.boxes if box.crowd})
        difficult += sum(box.difficult for box in record.boxes)
        for name, (x1, y1, x2, y2), crowd, _ in record.boxes:
            if not crowd:
                counts[name] += 1
                sizes.append(math.sqrt((x2 - x1) * (y2 - y1)))
    if crowds:
        notes.append(f"{crowds} regions to ignore (iscrowd or DontCare) are not counted")
    if difficult:
        notes.append(f"{difficult} boxes are difficult: they are trained on, but not scored")
    return Inspection(
        format=kept.format,
        images=len(kept.records),
        boxes={name: counts[name] for name in kept.classes if name in counts},
        dropped=kept.dropped,
        problems=list(kept.problems),
        splits={split: len(images) for split, images in kept.splits.items()},
        image_sizes=_percentiles([max(record.width, record.height) for record in kept.records]),
        box_sizes=_percentiles(sizes),
        most_boxes=max(sum(not box.crowd for box in record.boxes) for record in kept.records),
        notes=notes + _copies_between_splits(kept),
    )


def _percentiles(values: list[float]) -> list[float]:
    values.sort()
    return [values[round(at / 100 * (len(values) - 1))] for at in PERCENTILES] if values else []


def _copies_between_splits(data: Collection) -> list[str]:
    return [
        f"{len(copies)} {split} images are also in train: {some_of(path.name for path in copies)}"
        for split in ("val", "test")
        if split in data.splits and "train" in data.splits
        if (copies := exact_copies(data.splits[split], data.splits["train"]))
    ]
