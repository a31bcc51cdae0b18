"""Parse YOLO's label lines: a class number, then a box or a polygon in fractions of the image."""

from collections.abc import Mapping
from typing import NamedTuple

from mmuda.datasets.formats.label_files import read_lines
from mmuda.datasets.formats.shapes import hull
from mmuda.datasets.records import Box, ImageLabels
from mmuda.errors import UserError


class YoloClasses(NamedTuple):
    """The class names and the file that gives them. With no file, the numbers are the names."""

    file: str | None
    names: Mapping[int, str]
    keypoints: bool | None = None  # whether long rows are poses; None if no data.yaml says

    def name_of(self, number: float) -> str:
        if number.is_integer() and (name := self.names.get(int(number))):
            return name
        if not (number >= 0 and number.is_integer()):
            raise ValueError(f"{number:g} is not a class number. Start the line with 0, 1, 2…")
        if self.file is None:
            return str(int(number))
        count = len(self.names)
        cause = f"names only {count} classes, from 0" if number >= count else "gives it no name"
        raise ValueError(
            f"class {number:g}, but {self.file} {cause}. Add the name, or fix the line."
        )


def parse_yolo(path: str, classes: YoloClasses) -> ImageLabels:
    labels = ImageLabels(path, size=(1, 1), relative=True)
    for number, line in read_lines(path):
        if not line.startswith("#"):
            try:
                labels.boxes.append(_box(line, classes))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}") from None
    return labels


def _box(line: str, classes: YoloClasses) -> Box:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise ValueError(
            f"{line[:60]!r} is not all numbers. Write 'class x y width height', with the class's "
            "number, spaces between the fields, and decimal points."
        ) from None
    count = len(values)
    if count in (4, 5) or (classes.keypoints and count > 5):
        x, y, width, height = values = values[:4]  # Drop a confidence, a track id or keypoints.
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif count >= 6 and count % 2 == 0:
        corners = hull(values[::2], values[1::2])
    else:
        raise ValueError(
            f"{count + 1} fields. Write 'class x y width height', or a polygon as 'class x1 y1 "
            "x2 y2 x3 y3 …'. Keypoints need kpt_shape in data.yaml."
        )
    for value in values:
        if not -1 < value < 2:  # A box may stick out of the image, but larger values are pixels.
            raise ValueError(
                f"{value:g} is not a fraction of the image's size. Divide pixels by its width and "
                "height. Keypoints need kpt_shape in data.yaml."
            )
    return Box(classes.name_of(number), corners)
