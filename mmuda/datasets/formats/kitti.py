"""KITTI's label lines, and its object detection set as it is downloaded."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmuda.datasets.formats.label_files import MAX_IMAGE_BYTES, read_lines
from mmuda.datasets.formats.layout import expect, expect_beside
from mmuda.datasets.formats.shapes import is_number
from mmuda.datasets.images.folder import stated_size
from mmuda.datasets.records import Box, Collection, Record, class_name
from mmuda.errors import UserError

# In lower case, so that "car" matches Cityscapes'.
CLASSES = ("car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc")


def read_kitti(root: Path, *, van_is_car: bool) -> Collection:
    images = expect(root, "training/image_2/*.png", "KITTI")
    expect(root, "training/label_2/*.txt", "KITTI")
    protocol = f"vans are {'' if van_is_car else 'not '}cars"
    data = Collection(root / "training", [], list(CLASSES), protocol=protocol)
    renamed = {"van": "car"} if van_is_car else {}
    for image in images:
        labels = expect_beside(root / "training/label_2" / f"{image.stem}.txt", image)
        boxes = [
            box._replace(name=renamed.get(box.name.lower(), box.name.lower()))
            for box in read_kitti_boxes(labels)
        ]
        kept = ignoring_for(CLASSES, data.usable_boxes(boxes, labels))
        data.records.append(Record(image, *stated_size(image), kept))
    return data


def read_kitti_boxes(path: str | Path) -> list[Box]:
    """A `DontCare` region comes as one crowd; see `ignoring_for`."""
    boxes = []
    for number, line in read_lines(path, MAX_IMAGE_BYTES):
        if (box := kitti_box(line)) is None:
            raise UserError(
                f"{path}, line {number}: not a KITTI label. Write the class, truncation, "
                "occlusion, angle, then the box's left, top, right and bottom."
            )
        boxes.append(box)
    return boxes


def kitti_box(line: str) -> Box | None:
    fields, start = line.split(), 1
    while start < len(fields) and not is_number(fields[start]):  # a name with spaces
        start += 1
    try:
        truncation, _, _, x1, y1, x2, y2 = map(float, fields[start : start + 7])
    except ValueError:
        return None
    # A large truncation means shifted columns. Calibration files' lines start with "P0:".
    if not (abs(truncation) <= 2 and math.isfinite(x1 + y1 + x2 + y2)) or fields[0].endswith(":"):
        return None
    name = class_name(" ".join(fields[:start]))
    return Box(name, (x1, y1, x2, y2), crowd=name.lower() == "dontcare")


def ignoring_for(classes: Sequence[str], boxes: Iterable[Box]) -> tuple[Box, ...]:
    """A region to ignore holds for every class."""
    return tuple(
        each
        for box in boxes
        for each in ([box._replace(name=name) for name in classes] if box.crowd else [box])
    )
