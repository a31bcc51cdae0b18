"""Parse Pascal VOC XML. Corners are used as written, with no shift by one pixel."""

import math
import re
from itertools import islice
from xml.etree.ElementTree import Element

from mmuda.datasets.formats.fields import coordinate, is_number, is_true, stated_size
from mmuda.datasets.formats.label_files import MAX_PER_IMAGE_BYTES, read_bytes, read_xml
from mmuda.datasets.formats.shapes import hull, rotated_box
from mmuda.datasets.records import Box, Corners, ImageLabels, class_name
from mmuda.errors import UserError

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def parse_voc(path: str) -> ImageLabels:
    root = read_xml(path)
    if root.tag != "annotation":
        raise UserError(f"{path}, line 1: <{root.tag}> is not VOC's <annotation>. Export as VOC.")
    boxes = []
    # Search direct children only, because an object's parts and attributes have a <name> too.
    for entry in root.findall("object"):
        if entry.findtext("deleted", "").strip() == "1" or not len(entry):
            continue
        try:
            if not (name := class_name(entry.findtext("name", ""))):
                raise ValueError("it has no <name>")
            boxes.append(Box(name, _corners(entry), difficult=is_true(entry.findtext("difficult"))))
        except ValueError as error:
            line = _line_of_object(path, list(root.iter("object")).index(entry))
            raise UserError(
                f"{path}, line {line}: this <object> is malformed: {error}. Give it a <name>, and "
                f"a <bndbox> with numbers in {', '.join(_SIDES)}."
            ) from None
    size = root.find("size")
    return ImageLabels(path, (0, 0) if size is None else stated_size(size.findtext), boxes)


def _corners(entry: Element) -> Corners:
    if (box := entry.find("bndbox")) is not None:
        texts = [box.findtext(side, "") for side in _SIDES]
        if "" in texts:
            raise ValueError(f"<{_SIDES[texts.index('')]}> is missing or empty")
        x1, y1, x2, y2 = numbers = list(map(float, texts))
        corners = x1, y1, x2, y2
        if (attributes := entry.find("attributes")) is not None:  # CVAT writes these.
            degrees = attributes.findtext("attribute[name='rotation']/value", "")
            corners = rotated_box(corners, coordinate(degrees) if is_number(degrees) else 0)
    elif (polygon := entry.find("polygon")) is not None:  # <x1><y1>…, or <pt><x><y></pt>…
        xs = [float(node.text or "") for node in polygon.iter() if re.fullmatch(r"x\d*", node.tag)]
        ys = [float(node.text or "") for node in polygon.iter() if re.fullmatch(r"y\d*", node.tag)]
        if not xs or len(xs) != len(ys):
            raise ValueError("its <polygon> needs an x and a y for each point")
        numbers, corners = xs + ys, hull(xs, ys)
    else:
        raise ValueError("it has no <bndbox>")
    if not math.isfinite(sum(numbers)):
        raise ValueError("a coordinate is not finite")
    return corners


def _line_of_object(path: str, index: int) -> int:
    """Search the text, since ElementTree keeps no line numbers."""
    content = read_bytes(path, MAX_PER_IMAGE_BYTES).replace(b"\0", b"")
    content = re.sub(rb"(?s)<!--.*?-->", lambda comment: b"\n" * comment[0].count(b"\n"), content)
    found = next(islice(re.finditer(rb"<object[\s/>]", content), index, None), None)
    return content.count(b"\n", 0, found.start() if found else 0) + 1
