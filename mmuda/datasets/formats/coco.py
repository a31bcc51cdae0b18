"""Read COCO JSON."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from mmuda.datasets.formats.foreign import refuse_foreign
from mmuda.datasets.formats.label_files import read_json
from mmuda.datasets.formats.listing import ListedImage, Listing, corners_error
from mmuda.datasets.formats.shapes import coordinate, hull, is_number, rotated_box
from mmuda.datasets.records import Box, class_name, is_set, stated_sides
from mmuda.errors import UserError

_NO = (None, 0, "", "0", "0.0", "false", "False")


def parse_coco(file: Path) -> Listing:
    coco = read_json(file, _without_mask)
    try:
        return _parse(file, coco)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        refuse_foreign([str(file)])
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} is not a COCO detection file: {cause}. It needs 'images' (id, file_name), "
            "'categories' (id, name) and 'annotations' (image_id, category_id, bbox)."
        ) from error


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks take most of a file's memory, and are needed only where there is no box."""
    if "segmentation" in entry and isinstance(box := entry.get("bbox"), list) and any(box):
        del entry["segmentation"]
    return entry


def _parse(file: Path, coco: dict[str, Any]) -> Listing:
    categories = _by_id(file, coco["categories"], "categories")
    names = {key: _name(file, category) for key, category in categories.items()}
    images = {
        key: ListedImage(str(image["file_name"]), stated_sides(image.get))
        for key, image in _by_id(file, coco["images"], "images").items()
    }
    _add_boxes(file, coco["annotations"], images, names)
    if _areas_are_of_corners(coco["annotations"]):
        raise corners_error(file, "each 'area' is (x2 - x1) * (y2 - y1)")
    listing = Listing(file, "coco", "annotations[{}]", list(images.values()))
    # By id, so that the order of the file's entries decides nothing.
    listing.classes = [names[key] for key in sorted(names, key=lambda key: (len(key), key))]
    if isinstance(info := coco.get("info"), dict) and isinstance(info.get("image_root"), str):
        listing.image_root = info["image_root"]
    listing.may_hold_corners = listing.image_root is None  # Otherwise mmuda wrote the file.
    return listing


def _add_boxes(
    file: Path, annotations: list[Any], images: dict[str, ListedImage], names: dict[str, str]
) -> None:
    for index, annotation in enumerate(annotations):
        try:
            image, category = _id(annotation["image_id"]), _id(annotation["category_id"])
            if image not in images or category not in names:
                key = "category_id" if image in images else "image_id"
                raise ValueError(
                    f"{key} {annotation[key]} is not defined in the file. "
                    "Define it, or remove the annotation."
                )
            images[image].add(_box(annotation, names[category]), index)
        except KeyError as error:
            raise UserError(
                f"{file}, annotations[{index}]: {error} is missing. Give COCO's detection format."
            ) from None
        except ValueError as error:
            raise UserError(f"{file}, annotations[{index}]: {error}") from None


def _areas_are_of_corners(annotations: list[Any]) -> bool:
    """By a sample of the boxes. The two readings agree for a box at the image's corner."""
    votes = []
    for annotation in annotations[:: len(annotations) // 1000 + 1]:
        try:
            x1, y1, x2, y2, area = map(coordinate, (*annotation["bbox"], annotation["area"]))
        except KeyError, TypeError, ValueError:
            continue
        if area and not math.isclose(corner_area := (x2 - x1) * (y2 - y1), x2 * y2, rel_tol=0.02):
            votes.append(x1 < x2 and math.isclose(area, corner_area, rel_tol=0.005))
    return sum(votes) > 0.9 * len(votes)


def _id(value: object) -> str:
    """Tools write the same id as 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _by_id(file: Path, entries: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    by_id = {_id(entry["id"]): entry for entry in entries}
    if len(by_id) < len(entries):
        [(repeated, _)] = Counter(_id(entry["id"]) for entry in entries).most_common(1)
        raise UserError(f"{file}: two {kind} have the id {repeated}. Give each its own.")
    return by_id


def _name(file: Path, category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := class_name(str(category["name"]))):
        raise UserError(f"{file}: category {category['id']} has no name. Classes match by name.")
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
        raise ValueError(
            f"bbox is {annotation.get('bbox')!r:.80}. Make it [x, y, width, height], "
            "or give a polygon in 'segmentation'."
        ) from None
    crowd = annotation.get("iscrowd") not in _NO or annotation.get("ignore") not in _NO
    if not isinstance(attributes := annotation.get("attributes"), dict):
        return Box(name, corners, crowd)
    # CVAT writes these attributes. A user's own attribute of the same name may hold words.
    if is_number(degrees := str(attributes.get("rotation"))):
        if not math.isfinite(float(degrees)):
            raise ValueError(f"its rotation is {degrees}. Give an angle in degrees.")
        corners = rotated_box(corners, coordinate(degrees))
    return Box(name, corners, crowd, is_set(attributes.get("difficult")))
