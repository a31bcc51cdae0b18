"""CVAT's own XML, which it exports as 'CVAT for images'."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from mmuda.datasets.formats.label_files import MAX_SET_BYTES, parsing, read_xml
from mmuda.datasets.formats.listing import ListedImage, Listing
from mmuda.datasets.formats.shapes import (
    coordinate,
    ellipse_box,
    join_parts,
    polygon_box,
    rotated_box,
)
from mmuda.datasets.records import Box, Corners, class_name, is_set, required_name, stated_sides
from mmuda.errors import UserError

_FIX = "Export it again as 'CVAT for images'."


def parse_cvat(file: Path) -> Listing:
    root = read_xml(file, MAX_SET_BYTES)
    if root.find("track") is not None:
        raise UserError(f"{file} is 'CVAT for video', which doesn't name its images. {_FIX}")
    listing = Listing(file, "cvat", "image {}")
    declared = (name.text or "" for name in root.iterfind("meta/*/labels/label/name"))
    listing.classes = list(filter(None, map(class_name, declared)))
    has_subset_folders = root.find("meta/project") is not None
    for number, element in enumerate(root.iterfind("image")):
        place = element.get("name", number)
        with parsing(where := f"{file}, image {place}", _FIX):
            name, subset = element.attrib["name"], element.get("subset", "")
            path = f"{subset}/{name}" if subset and has_subset_folders else name
            image = ListedImage(path, stated_sides(element.get), subset)
            for box in _boxes(element, where, listing.problems):
                image.add(box, place)
        listing.images.append(image)
    return listing


def _boxes(image: Element, where: str, problems: list[str]) -> list[Box]:
    shapes = []
    for shape in image:
        if corners := _corners(shape.tag, shape.attrib):
            difficult = is_set(shape.findtext("attribute[@name='difficult']"))
            box = Box(required_name(shape.get("label")), corners, difficult=difficult)
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            shapes.append((box, None if group == "0" else group))
        elif shape.tag != "tag":  # A tag labels the whole image.
            problems.append(f"{where}: a <{shape.tag}>, which gives no box ({shape.get('label')})")
    return join_parts(shapes)


def _corners(kind: str, fields: Mapping[str, str]) -> Corners | None:
    def numbers(*keys: str) -> list[float]:
        return [coordinate(fields[key]) for key in keys]

    degrees = coordinate(fields.get("rotation", 0))
    match kind:
        case "box":
            x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
            return rotated_box((x1, y1, x2, y2), degrees)
        case "polygon":
            return polygon_box(point.split(",") for point in fields["points"].split(";"))
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return ellipse_box(x, y, radius_x, radius_y, degrees)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return left, top, left + width, top + height
    return None
