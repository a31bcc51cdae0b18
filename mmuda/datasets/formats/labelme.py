"""LabelMe's JSON, one file per image."""

import math
import re
from typing import Any

from mmuda.datasets.formats.label_files import parsing, peek, read_json
from mmuda.datasets.formats.shapes import coordinate, ellipse_box, join_parts, polygon_box
from mmuda.datasets.records import Box, Corners, is_set, required_name, stated_sides

_FIX = "Give each of its 'shapes' a 'label' and 'points', or save it again from LabelMe."
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme(path: str) -> bool:
    """'imageData' may come first, and hold the whole image."""
    return bool(re.search(r'"(shapes|imagePath|imageData)"\s*:', peek(path)))


def read_labelme_boxes(path: str, problems: list[str]) -> tuple[list[Box], tuple[int, int]]:
    """The boxes, and the image's size as the file states it, or zeros."""
    document, shapes = read_json(path), []
    with parsing(path, _FIX):
        entries = list(document["shapes"])
    for index, shape in enumerate(entries):
        with parsing(where := f"{path}, shapes[{index}]", _FIX):
            name, kind = required_name(shape["label"]), shape.get("shape_type") or "polygon"
            if kind in _WITHOUT_AREA:
                problems.append(f"{where}: a {kind}, which gives no box ({name})")
            elif name != "_background_":
                corners = _corners(kind, shape["points"])
                box = Box(name, corners, name == "__ignore__", is_set(shape.get("difficult")))
                group = shape.get("group_id") if kind in ("polygon", "mask") else None
                shapes.append((box, None if group is None else str(group)))
    return join_parts(shapes), stated_sides(lambda side: document.get(f"image{side.title()}"))


def labelme_image_name(path: str) -> str:
    with parsing(path, _FIX):
        return re.split(r"[/\\]", read_json(path).get("imagePath") or "")[-1]


def _corners(kind: str, points: list[Any]) -> Corners:
    if kind != "circle":  # A rectangle's corners are in the order in which they were drawn.
        return polygon_box(points)
    (x, y), rim = ([coordinate(value) for value in point] for point in points)
    radius = math.dist((x, y), rim)
    return ellipse_box(x, y, radius, radius, 0)
