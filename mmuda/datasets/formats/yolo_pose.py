"""Tell YOLO's pose rows from its polygon rows, for data sets that declare no `kpt_shape`.

A pose row is `class x y width height`, then each keypoint as `x y` or `x y visibility`. A single
row can often be read either way, so a sample of the data set's rows decides for all of them.
"""

import math
from itertools import batched, combinations, pairwise

from mmuda.datasets.formats.fields import is_number
from mmuda.datasets.formats.label_files import read_lines
from mmuda.errors import UserError

_SAMPLED_FILES, _COMPARED_VALUES = 300, 40
_MARGIN = 1.25  # Keypoints may lie a little outside their box.


def has_keypoints(files: list[str]) -> bool:
    """Whether the rows have visibility flags. Refuse rows that look like poses without them."""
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
