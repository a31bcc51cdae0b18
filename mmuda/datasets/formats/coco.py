"""Parse COCO JSON."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from mmuda.datasets.formats.fields import coordinate, is_number, is_true, stated_size
from mmuda.datasets.formats.label_files import parsing, read_json
from mmuda.datasets.formats.listing import Listing, corners_error
from mmuda.datasets.formats.shapes import hull, rotated_box
from mmuda.datasets.formats.unsupported import refuse_unsupported
from mmuda.datasets.records import Box, ImageLabels, class_name

COCO_KEYS = {"images", "annotations", "categories"}
_FALSE = (None, 0, "", "0", "0.0", "false", "False")
_FILE_FIX = "It needs images (unique id, file_name), categories (unique id, name) and annotations."
_BOX_FIX = "It needs a known image_id and category_id, and a bbox [x, y, w, h] or a polygon."


def parse_coco(file: Path) -> Listing:
    coco, source = read_json(file, _drop_unneeded_mask), str(file)
    if not (isinstance(coco, dict) and coco.keys() >= COCO_KEYS):
        refuse_unsupported([source])
    with parsing(f"{file} is not a valid COCO detection file", _FILE_FIX):
        names = {key: _name(category) for key, category in _by_id(coco, "categories").items()}
        images = {
            key: ImageLabels(source, stated_size(entry.get), image=str(entry["file_name"]))
            for key, entry in _by_id(coco, "images").items()
        }
        for index, annotation in enumerate(coco["annotations"]):
            place = f"annotations[{index}]"
            with parsing(f"{source}, {place}", _BOX_FIX):
                labels = _look_up(images, annotation, "image_id")
                labels.boxes.append(_box(annotation, _look_up(names, annotation, "category_id")))
                labels.places.append(place)
        if _areas_match_corners(coco["annotations"]):
            raise corners_error(file, "each 'area' is (x2 - x1) * (y2 - y1)")
    # Sort by id, so that the order of the file's entries has no effect.
    classes = [names[key] for key in sorted(names, key=lambda key: (len(key), key))]
    listing = Listing(file, "coco", list(images.values()), classes)
    if isinstance(info := coco.get("info"), dict) and isinstance(info.get("image_root"), str):
        listing.image_root = info["image_root"]
    listing.may_hold_corners = listing.image_root is None  # Only mmuda writes `image_root`.
    return listing


def _drop_unneeded_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks take most of a file's memory, and are needed only where there is no box."""
    if "segmentation" in entry and isinstance(box := entry.get("bbox"), list) and any(box):
        del entry["segmentation"]
    return entry


def _id(value: object) -> str:
    """Tools write the same id as 1, 1.0 or "1"."""
    return str(value).removesuffix(".0")


def _by_id(coco: dict[str, Any], kind: str) -> dict[str, Any]:
    by_id = {_id(entry["id"]): entry for entry in coco[kind]}
    if len(by_id) < len(coco[kind]):
        [(repeated, _)] = Counter(_id(entry["id"]) for entry in coco[kind]).most_common(1)
        raise ValueError(f"two {kind} have the id {repeated}")
    return by_id


def _look_up[Entry](by_id: dict[str, Entry], annotation: dict[str, Any], key: str) -> Entry:
    if (entry := by_id.get(_id(annotation[key]))) is None:
        raise ValueError(f"{key} {annotation[key]} is not defined in the file")
    return entry


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := class_name(str(category["name"]))):
        raise ValueError(f"category {category['id']} has no name")
    return name


def _box(annotation: dict[str, Any], name: str) -> Box:
    try:
        polygons = annotation.get("segmentation")
        if isinstance(polygons, list) and polygons not in ([], [[]]):
            nested = polygons if isinstance(polygons[0], list) else [polygons]
            numbers = [float(value) for polygon in nested for value in polygon]
            corners = hull(numbers[::2], numbers[1::2])
        else:
            x, y, width, height = numbers = list(map(float, annotation["bbox"]))
            corners = (x, y, x + width, y + height)
        if not math.isfinite(sum(numbers)) or isinstance(annotation.get("bbox"), str):
            raise ValueError
    except KeyError, TypeError, ValueError, OverflowError:
        raise ValueError(f"bbox is {annotation.get('bbox')!r:.80}") from None
    crowd = annotation.get("iscrowd") not in _FALSE or annotation.get("ignore") not in _FALSE
    if not isinstance(attributes := annotation.get("attributes"), dict):
        return Box(name, corners, crowd)
    # CVAT writes these attributes. A `rotation` that isn't a number is the user's own attribute.
    if is_number(degrees := str(attributes.get("rotation"))):
        if not math.isfinite(float(degrees)):
            raise ValueError(f"its rotation is {degrees}, which is not an angle")
        corners = rotated_box(corners, coordinate(degrees))
    return Box(name, corners, crowd, is_true(attributes.get("difficult")))


def _areas_match_corners(annotations: list[Any]) -> bool:
    """Whether the `area`s in a sample show that each `bbox` is [x1, y1, x2, y2]."""
    votes = []
    for annotation in annotations[:: len(annotations) // 1000 + 1]:
        try:
            x1, y1, x2, y2, area = map(coordinate, (*annotation["bbox"], annotation["area"]))
        except KeyError, TypeError, ValueError:
            continue
        # A box at the image's origin has the same area either way, so it doesn't vote.
        if area and not math.isclose(corner_area := (x2 - x1) * (y2 - y1), x2 * y2, rel_tol=0.02):
            votes.append(x1 < x2 and math.isclose(area, corner_area, rel_tol=0.005))
    return sum(votes) > 0.9 * len(votes)
