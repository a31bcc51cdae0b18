"""The types that every reader returns: a `Collection` of `Record`s, each with its `Box`es."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mmuda.errors import UserError

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2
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
    """None of a data set's images can be found and read."""


class Box(NamedTuple):
    """The corners are in pixels of the upright image.

    A crowd is a region to ignore, not an object. A difficult box is counted and trained on, but
    evaluation ignores it, as Pascal VOC's protocol does.
    """

    name: str
    corners: Corners
    crowd: bool = False
    difficult: bool = False


class Record(NamedTuple):
    """An image that can be read, and its checked boxes."""

    path: Path
    width: int
    height: int
    boxes: tuple[Box, ...] = ()


@dataclass
class Collection:
    """The usable images of a data set, and what to tell the user about reading it."""

    path: Path
    records: list[Record]
    classes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # a line for each thing that was skipped
    protocol: str = ""  # choices that affect the results, such as the split or the fog level
    format: str = "images"
    dropped: int = 0  # the number of boxes with no area
    notes: list[str] = field(default_factory=list)  # how the data was interpreted
    splits: dict[str, list[Path]] = field(default_factory=dict)  # only if all splits were read

    def map_boxes(self, change: Callable[[Iterable[Box]], Iterable[Box]]) -> Collection:
        """Copy the collection, with `change` applied to the boxes of each image."""
        records = [record._replace(boxes=tuple(change(record.boxes))) for record in self.records]
        return replace(self, records=records)

    def for_scoring(self) -> Collection:
        """Copy the collection, with its difficult objects as regions to ignore."""
        return self.map_boxes(
            lambda boxes: (box._replace(crowd=True) if box.difficult else box for box in boxes)
        )

    def set_classes(self, declared: Sequence[str]) -> None:
        """List the declared classes, then the others, sorted so that file order has no effect."""
        # Numbers sort by value, so that "2" comes before "10".
        others = sorted(self._object_names(), key=lambda name: (len(name) * name.isdigit(), name))
        self.classes = list(dict.fromkeys([*declared, *others]))

    def classes_with_boxes(self) -> list[str]:
        used = self._object_names()
        return [name for name in self.classes if name in used]

    def check_not_empty(self) -> None:
        if not self.records:
            protocol = f" ({self.protocol})" if self.protocol else ""
            causes = "".join(f"\n  {problem}" for problem in self.problems[:5])
            raise NoImages(
                f"No image of {self.path}{protocol} can be read. Copy the images again, and keep "
                f"them in the data set's folder.{causes}"
            )

    def _object_names(self) -> set[str]:
        return {box.name for record in self.records for box in record.boxes if not box.crowd}


@dataclass(slots=True)
class ImageLabels:
    """One image's labels as a file states them, before they are checked against the image."""

    source: str  # the label file, as messages name it
    size: tuple[int, int] = (0, 0)  # the stated width and height, or zeros
    boxes: list[Box] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # optionally each box's place, as in "line 3"
    relative: bool = False  # whether the boxes scale with the image, if its size is not `size`
    image: str = ""  # the image's name, in a file that lists many images
    subset: str = ""  # its split, if that file states one

    def where(self, index: int) -> str:
        return f"{self.source}, {self.places[index]}" if self.places else self.source


def class_name(text: str) -> str:
    """Normalise a name, since pasted text may have no-break spaces or decomposed accents."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\0", "")
    return unicodedata.normalize("NFC", text).strip()
