"""KITTI's object detection set, as it is downloaded."""

from pathlib import Path

from mmuda.datasets.images import stated_size
from mmuda.datasets.layout import expect, expect_beside
from mmuda.datasets.records import Box, Collection, Record
from mmuda.errors import UserError

# In lower case, so that "car" matches Cityscapes'.
CLASSES = ("car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc")


def read_kitti(root: Path, *, van_is_car: bool) -> Collection:
    images = expect(root, "training/image_2/*.png", "KITTI")
    expect(root, "training/label_2/*.txt", "KITTI")
    protocol = f"vans are {'' if van_is_car else 'not '}cars"
    data = Collection(root / "training", [], list(CLASSES), protocol=protocol)
    for image in images:
        labels = expect_beside(root / "training/label_2" / f"{image.stem}.txt", image)
        boxes = data.with_area(_boxes(labels, van_is_car), labels)
        data.records.append(Record(image, *stated_size(image), boxes))
    return data


def _boxes(path: Path, van_is_car: bool) -> list[Box]:
    boxes = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (fields := line.lower().split()):
            continue
        try:
            name, (x1, y1, x2, y2) = fields[0], map(float, fields[4:8])
        except ValueError:
            raise UserError(
                f"{path}, line {number}: fields 5 to 8 aren't a box. Fix the line."
            ) from None
        if name == "dontcare":  # A region to ignore, for every class.
            boxes += [Box(each, (x1, y1, x2, y2), crowd=True) for each in CLASSES]
        else:
            boxes.append(Box("car" if van_is_car and name == "van" else name, (x1, y1, x2, y2)))
    return boxes
