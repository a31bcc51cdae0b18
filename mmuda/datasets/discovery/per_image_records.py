"""Open images and their label files, once those are paired."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from mmuda.datasets.discovery.tree import folder_of
from mmuda.datasets.formats.kitti import ignoring_for, read_kitti_boxes
from mmuda.datasets.formats.labelme import read_labelme_boxes
from mmuda.datasets.formats.voc import read_voc_boxes
from mmuda.datasets.formats.yolo import YoloClasses, read_yolo_boxes
from mmuda.datasets.formats.yolo_pose import holds_keypoints
from mmuda.datasets.images.headers import read_headers
from mmuda.datasets.records import Box, Collection, Record, StatedSizes
from mmuda.errors import some_of


def add_records(
    data: Collection,
    images: list[str],
    labels: Mapping[str, tuple[str, str]],
    classes_for: Callable[[str], YoloClasses],
    *,
    decode: bool,
) -> None:
    """`labels` has each image's format and file, and `classes_for` a folder's YOLO names."""
    sizes, sources, bare = StatedSizes(), {}, []
    yolo_files = [file for kind, file in filter(None, map(labels.get, images)) if kind == "yolo"]
    pose = holds_keypoints([f for f in yolo_files if classes_for(folder_of(f)).keypoints is None])
    for index, header in read_headers(images, data.problems, decode=decode):
        image, size, stated = images[index], (header.width, header.height), (0, 0)
        kind, file = labels.get(image, ("", ""))
        boxes: list[Box] = []
        if kind == "voc":
            boxes, stated = read_voc_boxes(file)
        elif kind == "labelme":
            boxes, stated = read_labelme_boxes(file, data.problems)
        elif kind == "kitti":
            boxes = read_kitti_boxes(file)
        elif kind == "yolo":
            classes = classes_for(folder_of(file))
            if pose and classes.keypoints is None:
                classes = classes._replace(keypoints=True)
            boxes, sources[classes.file] = read_yolo_boxes(file, classes, *size), classes
        else:
            bare.append(os.path.basename(image))
        data.records.append(Record(Path(image), *size, data.usable_boxes(boxes, file, *size)))
        sizes.compare(file, stated, data.records[-1])
    sizes.check()
    if bare:
        data.notes.append(f"{len(bare)} images have no label file, so no objects: {some_of(bare)}")
    _name_classes(data, list(sources.values()))


def _name_classes(data: Collection, sources: list[YoloClasses]) -> None:
    data.set_classes([name for classes in sources for _, name in sorted(classes.names.items())])
    if any(box.crowd for record in data.records for box in record.boxes):
        data.records = [r._replace(boxes=ignoring_for(data.classes, r.boxes)) for r in data.records]
    if any(classes.file is None for classes in sources):
        data.notes.append(
            "no data.yaml, classes.txt or .names file was found, so classes are called by their "
            "numbers. Add one, or name them with --classes 'car=0' 'bus=1'"
        )
