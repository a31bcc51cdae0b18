"""Several data sets as one, for a repeated --source, --target or --val."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from mmuda.datasets.records import Collection, Record

DataRoots = str | Sequence[str]


def as_paths(roots: DataRoots) -> list[Path]:
    return [Path(roots)] if isinstance(roots, str | Path) else [*map(Path, dict.fromkeys(roots))]


def combine(parts: Sequence[Collection]) -> Collection:
    """Each image once. One that several parts have gets the boxes of them all."""
    if len(parts) == 1:
        return parts[0]
    records: dict[str, Record] = {}
    for record in (record for part in parts for record in part.records):
        first = records.setdefault(file := os.path.realpath(record.path), record)
        records[file] = first._replace(boxes=tuple(dict.fromkeys(first.boxes + record.boxes)))
    return Collection(
        Path(" and ".join(str(part.path) for part in parts)),
        list(records.values()),
        classes=list(dict.fromkeys(name for part in parts for name in part.classes)),
        problems=[problem for part in parts for problem in part.problems],
        notes=[note for part in parts for note in part.notes],
    )


def repeat_counts(parts: Sequence[Collection]) -> dict[Path, int]:
    """How often one pass of training draws each image of the smaller parts.

    A part's share then follows the square root of its size, so a few labelled images aren't
    drowned by a large data set, and aren't drawn so often that the detector memorises them.
    """
    largest = max(len(part.records) for part in parts)
    return {
        record.path: count
        for part in parts
        if (count := round(math.sqrt(largest / len(part.records)))) > 1
        for record in part.records
    }
