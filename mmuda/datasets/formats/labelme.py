"""Parse LabelMe's JSON."""

import math
import re
from typing import Any

from mmuda.datasets.formats.fields import coordinate, is_true, required_name, stated_size
from mmuda.datasets.formats.label_files import parsing, peek, read_json
from mmuda.datasets.formats.shapes import ellipse_box, join_parts, polygon_box
from mmuda.datasets.records import Box, Corners, ImageLabels

_FIX = "Give each of its 'shapes' a 'label' and 'points', or save it again from LabelMe."
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme(path: str) -> bool:
    """Accept any of three keys, since a long 'imageData' may come before the others."""
    return bool(re.search(r'"(shapes|imagePath|imageData)"\s*:', peek(path)))


def parse_labelme(path: str, problems: list[str]) -> ImageLabels:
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
                box = Box(name, corners, name == "__ignore__", is_true(shape.get("difficult")))
                group = shape.get("group_id") if kind in ("polygon", "mask") else None
                shapes.append((box, None if group is None else str(group)))
    size = stated_size(document.get, "imageWidth", "imageHeight")
    return ImageLabels(path, size, join_parts(shapes))


def _corners(kind: str, points: list[Any]) -> Corners:
    if kind != "circle":  # This covers rectangles too, whose corners may come in any order.
        return polygon_box(points)
    (x, y), rim = ([coordinate(value) for value in point] for point in points)
    radius = math.dist((x, y), rim)
    return ellipse_box(x, y, radius, radius, 0)
