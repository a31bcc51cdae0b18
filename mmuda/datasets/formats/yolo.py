"""YOLO's label lines: a class's number, then a box or a polygon as shares of the image's size."""

from collections.abc import Mapping
from typing import NamedTuple

from mmuda.datasets.formats.label_files import MAX_IMAGE_BYTES, read_lines
from mmuda.datasets.formats.shapes import hull
from mmuda.datasets.records import Box
from mmuda.errors import UserError

# Boxes may stick out of the image, but not so far that they could be in pixels.
_LOWEST, _HIGHEST = -1, 2


class YoloClasses(NamedTuple):
    """With no `file`, each class is called by its number."""

    file: str | None
    names: Mapping[int, str]
    keypoints: bool | None = None  # None if no data.yaml says


def read_yolo_boxes(path: str, classes: YoloClasses, width: int, height: int) -> list[Box]:
    boxes = []
    for number, line in read_lines(path, MAX_IMAGE_BYTES):
        if line[0] != "#":
            try:
                boxes.append(_box(line, classes, width, height))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}") from None
    return boxes


def _box(line: str, classes: YoloClasses, width: int, height: int) -> Box:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        raise ValueError(
            f"{line[:60]!r} is not all numbers. Write 'class x y width height', with the class's "
            "number, spaces between the fields, and decimal points."
        ) from None
    count = len(values)
    # A fifth value is a confidence or a track's id.
    if is_box := count in (4, 5) or (classes.keypoints and count > 5):
        del values[4:]
    elif count < 6 or count % 2:
        raise ValueError(
            f"{count + 1} fields. Write 'class x y width height', or a polygon as 'class x1 y1 "
            "x2 y2 x3 y3 …'. Keypoints need kpt_shape in data.yaml."
        )
    for value in values:
        if not _LOWEST < value < _HIGHEST:
            raise ValueError(
                f"{value:g} is not a share of the image's size. Divide pixels by its width and "
                "height. Keypoints need kpt_shape in data.yaml."
            )
    name = classes.names.get(index) or _unlisted(index, classes)  # type: ignore[call-overload]
    if is_box:
        x, y, across, down = values
        x1, y1, x2, y2 = x - across / 2, y - down / 2, x + across / 2, y + down / 2
    else:
        x1, y1, x2, y2 = hull(values[::2], values[1::2])
    return Box(name, (x1 * width, y1 * height, x2 * width, y2 * height))


def _unlisted(index: float, classes: YoloClasses) -> str:
    if not (index >= 0 and index.is_integer()):
        raise ValueError(f"{index:g} is not a class's number. Start the line with 0, 1, 2…")
    if classes.file:
        count = len(classes.names)
        lack = (
            f"names only {count} classes, counted from 0" if index >= count else "gives it no name"
        )
        raise ValueError(
            f"class {index:g}, but {classes.file} {lack}. Add the name, or fix the line."
        )
    return str(int(index))
