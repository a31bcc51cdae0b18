"""What every reader returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Box(NamedTuple):
    """Corners are in pixels of the upright image. A crowd is a region to ignore, not an object."""

    name: str
    corners: tuple[float, float, float, float]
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

    def with_area(self, boxes: Iterable[Box], where: object) -> tuple[Box, ...]:
        """Drop the boxes that have no area, and note each as a problem."""
        kept = []
        for box in boxes:
            x1, y1, x2, y2 = box.corners
            if x2 > x1 and y2 > y1:
                kept.append(box)
            else:
                self.problems.append(f"{where}: a box with no area")
        return tuple(kept)

    def classes_with_boxes(self) -> list[str]:
        used = {box.name for record in self.records for box in record.boxes if not box.crowd}
        return [name for name in self.classes if name in used]
