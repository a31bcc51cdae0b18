"""Compute the axis-aligned box around a shape. Angles are in degrees, clockwise on screen."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from mmuda.datasets.formats.fields import coordinate
from mmuda.datasets.records import Box, Corners


def hull(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def polygon_box(points: Iterable[Sequence[Any]]) -> Corners:
    if not (pairs := [(coordinate(x), coordinate(y)) for x, y in points]):
        raise ValueError("it has no points")
    return hull(*zip(*pairs, strict=True))


def rotated_box(
    corners: Corners, degrees: float, pivot: tuple[float, float] | None = None
) -> Corners:
    """Enclose a rectangle that is rotated about `pivot`, which by default is its centre."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return polygon_box((px + x * cos - y * sin, py + x * sin + y * cos) for x, y in offsets)


def ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def join_parts(shapes: Iterable[tuple[Box, str | None]]) -> list[Box]:
    """Merge the boxes that have the same class and group. A group of None is never merged."""
    objects: dict[Hashable, Box] = {}
    for index, (box, group) in enumerate(shapes):
        key = index if group is None else (box.name, group)
        if first := objects.get(key):
            both = first.corners + box.corners
            box = first._replace(corners=hull(both[::2], both[1::2]))
        objects[key] = box
    return list(objects.values())
