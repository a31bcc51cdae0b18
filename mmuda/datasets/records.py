"""What every reader returns."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from mmuda.errors import UserError, some_of

Corners = tuple[float, float, float, float]


class NoImages(UserError):
    """Not one of the images that labels name is there."""


class Box(NamedTuple):
    """Corners are in pixels of the upright image. A crowd is a region to ignore, not an object."""

    name: str
    corners: Corners
    crowd: bool = False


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

    def has_area(self, box: Box, width: float, height: float) -> bool:
        x1, y1, x2, y2 = box.corners
        return x1 < x2 and y1 < y2 and x2 > 0 and y2 > 0 and x1 < width and y1 < height

    def drop(self, box: Box, where: object) -> None:
        corners = ", ".join(f"{side:g}" for side in box.corners)
        self.problems.append(f"{where}: a box with no area in its image ({box.name}: {corners})")
        self.dropped += 1

    def with_area(
        self, boxes: Iterable[Box], where: object, width: float = inf, height: float = inf
    ) -> tuple[Box, ...]:
        """Drop the boxes that cover nothing of the image, and note each as a problem."""
        kept = []
        for box in boxes:
            if self.has_area(box, width, height):
                kept.append(box)
            else:
                self.drop(box, where)
        return tuple(kept)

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


def class_name(text: str) -> str:
    """Names that look alike must match: pasted text has no-break spaces and decomposed accents."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()


def hull(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    """A polygon's box."""
    return min(xs), min(ys), max(xs), max(ys)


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
