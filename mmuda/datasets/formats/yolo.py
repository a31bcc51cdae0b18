"""Parse YOLO's label lines: a class number, then a box or a polygon in fractions of the image."""

import math
from collections.abc import Mapping
from itertools import batched, combinations, pairwise
from typing import NamedTuple

from mmuda.datasets.formats.fields import is_number
from mmuda.datasets.formats.label_files import read_lines
from mmuda.datasets.formats.shapes import hull
from mmuda.datasets.records import Box, ImageLabels
from mmuda.errors import UserError

_SAMPLED_FILES, _COMPARED_VALUES = 300, 40
_MARGIN = 1.25  # Keypoints may lie a little outside their box.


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
        cause = f"names only {count} classes, counted from 0" if number >= count else "omits it"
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


def has_keypoints(files: list[str]) -> bool:
    """Tell poses from polygons, for files whose data.yaml declares neither.

    A pose row is `class x y width height`, then each keypoint as `x y` or `x y visibility`. One row
    can often be read either way, so a sample decides for all. Visibility flags prove that the rows
    are poses. Rows that only look like poses are refused.
    """
    rows = {  # the values after the class, for each row that has more than a box
        f"{file}, line {number}": list(map(float, fields[1:]))
        for file in files[:: len(files) // _SAMPLED_FILES + 1]
        for number, line in read_lines(file)
        if len(fields := line.split()) > 6 and all(map(is_number, fields))
    }
    if not rows:
        return False
    if sum(map(_has_visibility_flags, rows.values())) >= 0.9 * len(rows):
        return True
    for dimensions in (2, 3):  # Predicted keypoints have a confidence in place of the flag.
        fitting = {at: row for at, row in rows.items() if _keypoints_fit(row, dimensions)}
        if len(fitting) < 0.9 * len(rows):
            continue
        poses = [at for at, row in fitting.items() if _is_unlike_a_polygon(row)]
        if len(poses) >= 0.25 * len(rows):
            raise UserError(
                f"{poses[0]}: this could be a polygon, but it looks like a box with keypoints. "
                "Give a data.yaml with `names`, and with `kpt_shape: "
                f"[{(len(rows[poses[0]]) - 4) // dimensions}, {dimensions}]` for keypoints or "
                "`task: segment` for polygons."
            )
    return False


def _has_visibility_flags(row: list[float]) -> bool:
    flags = row[6::3]
    if len(row) % 3 != 1 or not set(flags) <= {0, 1, 2}:
        return False
    # A polygon along the image's border has zeros and ones too, but never a 2.
    return 2 in flags or not any(row[4:]) or _keypoints_fit(row, 3)


def _keypoints_fit(row: list[float], dimensions: int) -> bool:
    """Whether the row is a box within the image, with its labelled keypoints inside it."""
    if (len(row) - 4) % dimensions or _is_rotated_box(row):
        return False
    x, y, width, height = row[:4]
    if width / 2 > min(x, 1 - x) + 0.02 or height / 2 > min(y, 1 - y) + 0.02:
        return False
    points = [point[:2] for point in batched(row[4:], dimensions, strict=True)]
    return all(max(point) <= 0 or _is_in_box(row, *point) for point in points)


def _is_unlike_a_polygon(row: list[float]) -> bool:
    """Whether the row, read as a polygon, has crossing edges or a misplaced second vertex.

    A small polygon that passes `_keypoints_fit` has all its vertices in the supposed box, including
    the second. In a real pose that "vertex" is the width and height, which can lie anywhere.
    """

    def separates(start: complex, end: complex, *points: complex) -> bool:
        return math.prod(((end - start).conjugate() * (at - start)).imag for at in points) < -1e-12

    vertices = list(map(complex, row[:_COMPARED_VALUES:2], row[1:_COMPARED_VALUES:2], strict=False))
    edges = combinations(pairwise(vertices), 2)
    crossed = any(separates(*one, *other) and separates(*other, *one) for one, other in edges)
    return crossed or not _is_in_box(row, row[2], row[3])


def _is_in_box(row: list[float], x: float, y: float) -> bool:
    return abs(x - row[0]) <= _MARGIN * row[2] / 2 and abs(y - row[1]) <= _MARGIN * row[3] / 2


def _is_rotated_box(row: list[float]) -> bool:
    """A rotated box has four corners, and its diagonals bisect each other."""
    return len(row) == 8 and all(
        math.isclose(row[axis] + row[axis + 4], row[axis + 2] + row[axis + 6], abs_tol=0.002)
        for axis in (0, 1)
    )
