"""Parse the XML that CVAT exports as 'CVAT for images'."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from mmuda.datasets.formats.fields import coordinate, is_true, required_name, stated_size
from mmuda.datasets.formats.label_files import MAX_LISTING_BYTES, parsing, peek, read_xml
from mmuda.datasets.formats.listing import Listing
from mmuda.datasets.formats.shapes import ellipse_box, join_parts, polygon_box, rotated_box
from mmuda.datasets.records import Box, Corners, ImageLabels, class_name
from mmuda.errors import UserError

_FIX = "Export it again as 'CVAT for images'."


def is_cvat(file: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", peek(file).replace("\0", "")))


def parse_cvat(file: Path) -> Listing:
    root = read_xml(file, MAX_LISTING_BYTES)
    if root.find("track") is not None:
        raise UserError(f"{file} is 'CVAT for video', which doesn't name its images. {_FIX}")
    declared = (class_name(name.text or "") for name in root.iterfind("meta/*/labels/label/name"))
    listing = Listing(file, "cvat", classes=list(filter(None, declared)))
    has_subset_folders = root.find("meta/project") is not None
    for number, element in enumerate(root.iterfind("image")):
        with parsing(where := f"{file}, image {element.get('name', number)}", _FIX):
            name, subset = element.attrib["name"], element.get("subset", "")
            path = f"{subset}/{name}" if subset and has_subset_folders else name
            size, boxes = stated_size(element.get), _boxes(element, where, listing.problems)
        listing.images.append(ImageLabels(where, size, boxes, image=path, subset=subset))
    return listing


def _boxes(image: Element, where: str, problems: list[str]) -> list[Box]:
    shapes = []
    for shape in image:
        if corners := _corners(shape):
            difficult = is_true(shape.findtext("attribute[@name='difficult']"))
            box = Box(required_name(shape.get("label")), corners, difficult=difficult)
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            shapes.append((box, None if group == "0" else group))
        elif shape.tag != "tag":  # A <tag> labels the whole image.
            problems.append(f"{where}: a <{shape.tag}>, which gives no box ({shape.get('label')})")
    return join_parts(shapes)


def _corners(shape: Element) -> Corners | None:
    def numbers(*keys: str) -> list[float]:
        return [coordinate(shape.attrib[key]) for key in keys]

    degrees = coordinate(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
            return rotated_box((x1, y1, x2, y2), degrees)
        case "polygon":
            return polygon_box(point.split(",") for point in shape.attrib["points"].split(";"))
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return ellipse_box(x, y, radius_x, radius_y, degrees)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return left, top, left + width, top + height
    return None
