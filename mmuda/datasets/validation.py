"""Check parsed labels against their images. The labels of every format pass through here."""

import unicodedata
from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path

from mmuda.datasets.images.headers import read_headers
from mmuda.datasets.records import Box, Collection, ImageLabels, Record
from mmuda.errors import UserError, some_of


def read_records(
    data: Collection, paths: Sequence[str], labels_of: Callable[[int], ImageLabels], *, decode: bool
) -> dict[int, Record]:
    """Return a record for each readable image, by its index in `paths`.

    `labels_of` gives the labels of the image at an index. Whatever is skipped is added to
    `data.problems`.
    """
    records, wrong_size = {}, []
    for index, header in read_headers(paths, data.problems, decode=decode):
        labels, size = labels_of(index), (header.width, header.height)
        # Swapped sides mean that the image was rotated, which scaling would not correct.
        if labels.relative and labels.size not in (size, size[::-1]):
            _scale(labels, size)
        records[index] = Record(Path(paths[index]), *size, usable_boxes(data, labels, *size))
        if all(labels.size) and labels.size != size:
            wrong_size.append((labels, records[index]))
    if wrong_size:
        raise _size_error(wrong_size)
    return records


def usable_boxes(
    data: Collection, labels: ImageLabels, width: float = inf, height: float = inf
) -> tuple[Box, ...]:
    """Drop duplicates and boxes with no area in the image, and add each to `data.problems`."""
    in_corner = all(-1 < side <= 2 for box in labels.boxes for side in box.corners)
    # Whole numbers are allowed, since some data sets mark an empty image with the box 0, 0, 1, 1.
    if in_corner and any(side % 1 for box in labels.boxes for side in box.corners):
        raise UserError(
            f"{labels.where(0)}: the boxes lie within two pixels of the image's corner, so they "
            f"seem to be fractions of its size ({_describe(labels.boxes[0])}). Multiply them by "
            "the image's width and height, or remove them."
        )
    kept: dict[object, Box] = {}
    for index, box in enumerate(labels.boxes):
        x1, y1, x2, y2 = box.corners
        if not (x1 < x2 and y1 < y2 and x2 > 0 and y2 > 0 and x1 < width and y1 < height):
            problem = "a box with no area in its image"
            data.dropped += 1
        elif (key := (box.name, box.corners, box.crowd)) in kept:
            problem = "a duplicate of an earlier box"
        else:
            kept[key] = box
            continue
        data.problems.append(f"{labels.where(index)}: {problem} ({_describe(box)})")
    return tuple(kept.values())


def check_spellings(data: Collection) -> None:
    """Refuse a class name that was typed in two ways, since it would train as two classes."""

    def describe(name: str) -> str:
        images = (r.path.name for r in data.records if any(box.name == name for box in r.boxes))
        return f"'{name}' (in the labels of {next(images, 'another split')})"

    spellings: dict[str, str] = {}
    for name in data.classes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        # Very short names may differ by case on purpose, as letters and chess pieces do.
        if len(plain) > 2 and (first := spellings.setdefault(plain, name)) != name:
            raise UserError(
                f"{data.path} has the classes {describe(first)} and {describe(name)}. "
                "Spell them alike if they are one class, or else rename one of them."
            )


def _scale(labels: ImageLabels, size: tuple[int, int]) -> None:
    scale_x, scale_y = size[0] / labels.size[0], size[1] / labels.size[1]
    labels.size = size
    labels.boxes = [
        Box(name, (x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y), crowd, difficult)
        for name, (x1, y1, x2, y2), crowd, difficult in labels.boxes
    ]


def _size_error(images: list[tuple[ImageLabels, Record]]) -> UserError:
    (labels, record), *others = images
    cause = "It was resized after labelling"
    if labels.size == (record.height, record.width):
        cause = "It was rotated after labelling, or the tool ignored its EXIF rotation"
    also = f" Sizes also differ for {some_of(r.path.name for _, r in others)}." if others else ""
    return UserError(
        f"{labels.source} says that {record.path} is {labels.size[0]}x{labels.size[1]}, but "
        f"upright it is {record.width}x{record.height}, so its boxes would be misplaced. {cause}: "
        f"use the image as it was labelled, or correct its entry.{also}"
    )


def _describe(box: Box) -> str:
    return f"{box.name}: " + ", ".join(f"{side:g}" for side in box.corners)
