"""Pascal VOC's XML, one file per image. Corners are taken as written."""

import math
import re
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element

from mmuda.datasets.formats.label_files import MAX_IMAGE_BYTES, read_bytes, read_xml
from mmuda.datasets.formats.shapes import coordinate, hull, is_number, rotated_box
from mmuda.datasets.records import Box, Corners, class_name, is_set, stated_sides
from mmuda.errors import UserError

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def read_voc_boxes(path: str | Path) -> tuple[list[Box], tuple[int, int]]:
    """The boxes, and the image's size as the file states it, or zeros."""
    root = read_xml(path)
    if root.tag != "annotation":
        raise UserError(f"{path}, line 1: <{root.tag}> is not VOC's <annotation>. Export as VOC.")
    boxes = []
    for entry in root.findall("object"):
        # Only an object's own children count: parts and attributes have a <name> too.
        if entry.findtext("deleted", "").strip() == "1" or not len(entry):
            continue
        try:
            if not (name := class_name(entry.findtext("name", ""))):
                raise ValueError("it has no <name>")
            boxes.append(Box(name, _corners(entry), difficult=is_set(entry.findtext("difficult"))))
        except ValueError as error:
            line = _line_of(path, list(root.iter("object")).index(entry))
            raise UserError(
                f"{path}, line {line}: this <object> is malformed: {error}. Give it a <name>, and "
                f"a <bndbox> with numbers in {', '.join(_SIDES)}."
            ) from None
    size = root.find("size")
    return boxes, (0, 0) if size is None else stated_sides(size.findtext)


def image_named(path: str) -> str:
    """<path> and <folder> are those of the labeller's machine, so only the name is of use."""
    return re.split(r"[/\\]", read_xml(path).findtext("filename", "").strip())[-1]


def _rotation(entry: Element) -> float:
    """CVAT keeps it among an object's attributes."""
    if (attributes := entry.find("attributes")) is None:
        return 0
    value = attributes.findtext("attribute[name='rotation']/value", "")
    return coordinate(value) if is_number(value) else 0


def _corners(entry: Element) -> Corners:
    if (box := entry.find("bndbox")) is not None:
        texts = [box.findtext(side) for side in _SIDES]
        if not all(texts):
            raise ValueError(f"<{_SIDES[[*map(bool, texts)].index(False)]}> is missing or empty")
        x1, y1, x2, y2 = numbers = [float(text or "") for text in texts]
        corners = rotated_box((x1, y1, x2, y2), _rotation(entry))
    elif (polygon := entry.find("polygon")) is not None:  # <x1><y1>…, or <pt><x><y></pt>…
        xs, ys = (
            [float(at.text or "") for at in polygon.iter() if re.fullmatch(rf"{axis}\d*", at.tag)]
            for axis in "xy"
        )
        if not xs or len(xs) != len(ys):
            raise ValueError("its <polygon> has no whole points")
        numbers, corners = xs + ys, hull(xs, ys)
    else:
        raise ValueError("it has no <bndbox>")
    if not math.isfinite(sum(numbers)):
        raise ValueError("a coordinate is not finite")
    return corners


def _line_of(path: str | Path, position: int) -> int:
    """ElementTree keeps no line numbers."""
    content = read_bytes(path, MAX_IMAGE_BYTES).replace(b"\0", b"")
    content = re.sub(rb"(?s)<!--.*?-->", lambda gone: b"\n" * gone[0].count(b"\n"), content)
    found = next(islice(re.finditer(rb"<object[\s/>]", content), position, None), None)
    return content.count(b"\n", 0, found.start() if found else 0) + 1
