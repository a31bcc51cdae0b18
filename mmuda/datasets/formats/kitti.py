"""Parse KITTI's label lines."""

import math
from collections.abc import Iterable, Iterator

from mmuda.datasets.formats.fields import is_number
from mmuda.datasets.formats.label_files import read_lines
from mmuda.datasets.records import Box, Collection, ImageLabels, class_name
from mmuda.errors import UserError


def parse_kitti(path: str) -> ImageLabels:
    """Each `DontCare` region becomes one crowd box, for `expand_dont_care`."""
    boxes = []
    for number, line in read_lines(path):
        if (box := kitti_box(line)) is None:
            raise UserError(
                f"{path}, line {number}: not a KITTI label. Write the class, truncation, "
                "occlusion, angle, then the box's left, top, right and bottom."
            )
        boxes.append(box)
    return ImageLabels(path, boxes=boxes)


def kitti_box(line: str) -> Box | None:
    """Return None if the line is not a KITTI label."""
    fields, start = line.split(), 1
    while start < len(fields) and not is_number(fields[start]):  # The name may have spaces.
        start += 1
    try:
        truncation, _, _, x1, y1, x2, y2 = map(float, fields[start : start + 7])
    except ValueError:
        return None
    # A large truncation means that the columns are shifted. Calibration files start with "P0:".
    if not (abs(truncation) <= 2 and math.isfinite(x1 + y1 + x2 + y2)) or fields[0].endswith(":"):
        return None
    name = class_name(" ".join(fields[:start]))
    return Box(name, (x1, y1, x2, y2), crowd=name.lower() == "dontcare")


def expand_dont_care(data: Collection) -> Collection:
    """Repeat each region to ignore for every class, since evaluation handles them by class."""

    def expand(boxes: Iterable[Box]) -> Iterator[Box]:
        for box in boxes:
            yield from (box._replace(name=name) for name in data.classes) if box.crowd else [box]

    return data.map_boxes(expand)
