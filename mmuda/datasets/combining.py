"""Merge several data sets into one, for a repeated --source, --target or --val."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from mmuda.datasets.records import Collection, Record

DataRoots = str | Sequence[str]


def as_paths(roots: DataRoots) -> list[Path]:
    return [Path(roots)] if isinstance(roots, str | Path) else [*map(Path, dict.fromkeys(roots))]


def combine(parts: Sequence[Collection]) -> Collection:
    """An image that is in several parts is kept once, with the boxes from all of them."""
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
    """How many times an epoch repeats each image of the smaller data sets.

    Each data set's share of an epoch then follows the square root of its size. A small one is thus
    neither outweighed by a large one, nor repeated so often that the detector memorises it.
    """
    largest = max(len(part.records) for part in parts)
    return {
        record.path: count
        for part in parts
        if (count := round(math.sqrt(largest / len(part.records)))) > 1
        for record in part.records
    }
