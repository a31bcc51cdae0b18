"""Tell YOLO's pose rows from its polygons where no `kpt_shape` says which they are.

A pose row is `class x y width height`, then each keypoint as `x y` or `x y visibility`. A single
row can often be read either way, so a sample of the data set's rows decides for all of them.
"""

import math
from collections.abc import Iterator
from itertools import batched, combinations, pairwise

from mmuda.datasets.formats.label_files import MAX_IMAGE_BYTES, read_lines
from mmuda.datasets.formats.shapes import is_number
from mmuda.errors import UserError

_SAMPLED_FILES, _COMPARED_VALUES = 300, 40
_MARGIN = 1.25  # Keypoints may lie a little outside their box.


def holds_keypoints(files: list[str]) -> bool:
    """True if visibility flags show it. Rows that only look like poses are refused."""
    rows = dict(_long_rows(files[:: len(files) // _SAMPLED_FILES + 1]))
    if not rows:
        return False
    if sum(map(_has_visibility_flags, rows.values())) >= 0.9 * len(rows):
        return True
    for dimensions in (2, 3):  # Predicted keypoints have a confidence in place of the flag.
        fitting = {at: row for at, row in rows.items() if _keypoints_fit(row, dimensions)}
        if len(fitting) < 0.9 * len(rows):
            continue
        telling = [at for at, row in fitting.items() if _is_unlike_a_polygon(row)]
        if len(telling) >= 0.25 * len(rows):
            raise UserError(
                f"{telling[0]}: this could be a polygon, but it looks like a box with keypoints. "
                "Give a data.yaml with `names`, and with `kpt_shape: "
                f"[{(len(rows[telling[0]]) - 4) // dimensions}, {dimensions}]` for keypoints or "
                "`task: segment` for polygons."
            )
    return False


def _long_rows(files: list[str]) -> Iterator[tuple[str, list[float]]]:
    """The place and the values, after the class, of each row that has more than a box."""
    for file in files:
        for number, line in read_lines(file, MAX_IMAGE_BYTES):
            if len(fields := line.split()) > 6 and all(map(is_number, fields)):
                yield f"{file}, line {number}", list(map(float, fields[1:]))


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
    """A small polygon's vertices all lie in the box that its first two describe, the second one
    included, and its edges don't cross. A pose's width and height, as a point, lie anywhere."""

    def separates(start: complex, end: complex, *points: complex) -> bool:
        return math.prod(((end - start).conjugate() * (at - start)).imag for at in points) < -1e-12

    vertices = list(map(complex, row[:_COMPARED_VALUES:2], row[1:_COMPARED_VALUES:2], strict=False))
    edges = combinations(pairwise(vertices), 2)
    crossed = any(separates(*one, *other) and separates(*other, *one) for one, other in edges)
    return crossed or not _is_in_box(row, row[2], row[3])


def _is_in_box(row: list[float], x: float, y: float) -> bool:
    return abs(x - row[0]) <= _MARGIN * row[2] / 2 and abs(y - row[1]) <= _MARGIN * row[3] / 2


def _is_rotated_box(row: list[float]) -> bool:
    """Four corners whose diagonals bisect each other."""
    return len(row) == 8 and all(
        math.isclose(row[axis] + row[axis + 4], row[axis + 2] + row[axis + 6], abs_tol=0.002)
        for axis in (0, 1)
    )
