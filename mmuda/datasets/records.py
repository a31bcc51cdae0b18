"""What every reader returns."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from mmuda.errors import UserError, some_of

Corners = tuple[float, float, float, float]
FORMAT_NAMES = {
    "coco": "COCO",
    "voc": "VOC",
    "yolo": "YOLO",
    "kitti": "KITTI",
    "labelme": "LabelMe",
    "cvat": "CVAT",
    "label-studio": "Label Studio",
    "csv": "CSV",
}


class NoImages(UserError):
    """Not one of the images that labels name is there."""


class Box(NamedTuple):
    """Corners are in pixels of the upright image.

    A crowd is a region to ignore, not an object. A difficult box is an object to count and to
    train on, which scoring ignores, as Pascal VOC's protocol does.
    """

    name: str
    corners: Corners
    crowd: bool = False
    difficult: bool = False


class Record(NamedTuple):
    path: Path
    width: int
    height: int
    boxes: tuple[Box, ...] = ()


@dataclass
class Collection:
    """The usable images of one path, and a line for each thing that had to be skipped."""

    path: Path
    records: list[Record]
    classes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    protocol: str = ""  # Choices that change a result, and that the path doesn't show.
    format: str = "images"
    dropped: int = 0  # boxes with no area
    notes: list[str] = field(default_factory=list)  # How the data was understood.
    splits: dict[str, list[Path]] = field(default_factory=dict)  # when all of them were read

    def usable_boxes(
        self,
        boxes: Sequence[Box],
        where: str | Path | Callable[[int], str],
        width: float = inf,
        height: float = inf,
    ) -> tuple[Box, ...]:
        """One image's boxes, without duplicates and those that cover nothing of it.

        Each box that is left out joins `problems`. `where` is the label file, or gives the place
        in it of the box at an index.
        """
        place = where if callable(where) else lambda _: str(where)
        if _are_fractions(boxes):
            raise UserError(
                f"{place(0)}: the boxes lie within two pixels of the image's corner, so they seem "
                f"to be fractions of its size ({_describe(boxes[0])}). Multiply them by the "
                "image's width and height, or remove them."
            )
        kept: dict[tuple[Any, ...], Box] = {}
        for index, box in enumerate(boxes):
            x1, y1, x2, y2 = box.corners
            if not (x1 < x2 and y1 < y2 and x2 > 0 and y2 > 0 and x1 < width and y1 < height):
                problem = "a box with no area in its image"
                self.dropped += 1
            elif (key := box[:3]) in kept:
                problem = "a duplicate of an earlier box"
            else:
                kept[key] = box
                continue
            self.problems.append(f"{place(index)}: {problem} ({_describe(box)})")
        return tuple(kept.values())

    def for_scoring(self) -> Collection:
        """A copy in which difficult objects are regions to ignore."""
        return self.map_boxes(
            lambda boxes: (box._replace(crowd=True) if box.difficult else box for box in boxes)
        )

    def map_boxes(self, change: Callable[[Iterable[Box]], Iterable[Box]]) -> Collection:
        """Copy the collection, with `change` applied to the boxes of each image."""
        records = [record._replace(boxes=tuple(change(record.boxes))) for record in self.records]
        return replace(self, records=records)

    def set_classes(self, declared: Sequence[str]) -> None:
        """The declared classes, then the boxes' others, sorted so that no file's order matters."""
        found = {box.name for record in self.records for box in record.boxes if not box.crowd}
        others = sorted(found, key=lambda name: (len(name) * name.isdigit(), name))
        self.classes = list(dict.fromkeys([*declared, *others]))

    def classes_with_boxes(self) -> list[str]:
        used = {box.name for record in self.records for box in record.boxes if not box.crowd}
        return [name for name in self.classes if name in used]

    def check_not_empty(self) -> None:
        if not self.records:
            part = f" ({self.protocol})" if self.protocol else ""
            causes = "".join(f"\n  {problem}" for problem in self.problems[:5])
            raise NoImages(
                f"No image of {self.path}{part} can be read. Copy the images again, and keep them "
                f"in the data set's folder.{causes}"
            )


def _describe(box: Box) -> str:
    return f"{box.name}: " + ", ".join(f"{side:g}" for side in box.corners)


def _are_fractions(boxes: Sequence[Box]) -> bool:
    """Whole numbers are not: some data sets mark an empty image with the box 0, 0, 1, 1."""
    in_corner = all(-1 < side <= 2 for box in boxes for side in box.corners)
    return in_corner and any(side % 1 for box in boxes for side in box.corners)


def class_name(text: str) -> str:
    """Names that look alike must match: pasted text has no-break spaces and decomposed accents."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\0", "")
    return unicodedata.normalize("NFC", text).strip()


def required_name(label: object) -> str:
    """A shape's class, which may be a number. A missing one raises a ValueError."""
    if not isinstance(label, str | int) or not (name := class_name(str(label))):
        raise ValueError("it has no class name")
    return name


def is_set(flag: object) -> bool:
    """Tools write a flag as 1, 1.0, "1", true or "True"."""
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def stated_sides(field_of: Callable[[str], Any]) -> tuple[int, int]:
    """An image's width and height as its labels give them, or zeros."""
    try:
        width, height = (max(round(float(field_of(side))), 0) for side in ("width", "height"))
    except TypeError, ValueError, OverflowError:
        return 0, 0
    return width, height


class StatedSizes:
    """Boxes drawn on an image of another size would be misplaced, so that stops the reading."""

    def __init__(self) -> None:
        self._wrong: list[tuple[object, tuple[int, int], Record]] = []

    def compare(self, labels: object, stated: tuple[int, int], record: Record) -> None:
        """Tools write 0 for a size that they don't know."""
        if all(stated) and stated != (record.width, record.height):
            self._wrong.append((labels, stated, record))

    def check(self) -> None:
        if not self._wrong:
            return
        (labels, (width, height), record), *others = self._wrong
        cause = "It was resized after labelling"
        if (height, width) == (record.width, record.height):
            cause = "It was rotated after labelling, or the tool ignored its EXIF rotation"
        also = some_of(other.path.name for *_, other in others)
        raise UserError(
            f"{labels} says that {record.path} is {width}x{height}, but upright it is "
            f"{record.width}x{record.height}, so its boxes would be misplaced. {cause}: use the "
            "image as it was labelled, or correct its entry."
            + (f" Sizes also differ for {also}." if others else "")
        )
