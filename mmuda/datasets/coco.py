"""Read COCO JSON."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmuda.datasets.coco_images import find_coco_images
from mmuda.datasets.foreign import refuse_foreign
from mmuda.datasets.headers import read_headers
from mmuda.datasets.label_files import read_json
from mmuda.datasets.records import (
    Box,
    Collection,
    NoImages,
    Record,
    StatedSizes,
    class_name,
    hull,
    stated_sides,
)
from mmuda.datasets.tree import Tree
from mmuda.errors import UserError

_NO = (None, 0, "", "0", "0.0", "false", "False")


def read_coco(file: Path, tree: Tree | None = None, *, decode: bool = False) -> Collection:
    """One file. Images that aren't in a usual place are looked for in `tree`, or around it."""
    coco = read_json(file, _without_mask)
    try:
        return _parse(file, coco, tree, decode)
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


def _parse(file: Path, coco: dict[str, Any], tree: Tree | None, decode: bool) -> Collection:
    categories = _by_id(file, coco["categories"], "categories")
    names = {key: _name(file, category) for key, category in categories.items()}
    images, annotations = _by_id(file, coco["images"], "images"), coco["annotations"]
    if not images:
        raise NoImages(f"{file} lists no images. Export the data set again.")
    # By id, so that the order of the file's entries decides nothing.
    ordered = sorted(names, key=lambda key: (len(key), key))
    data = Collection(file, [], list(dict.fromkeys(names[key] for key in ordered)), format="coco")
    boxes = _boxes_by_image(file, annotations, images, names)
    annotations.clear()

    info = coco.get("info")
    root = info.get("image_root") if isinstance(info, dict) else None
    paths = find_coco_images(
        file, [str(image["file_name"]) for image in images.values()], root, tree
    )
    sizes, records = StatedSizes(), dict[str, Record]()
    keys = list(images)
    for at, header in read_headers(paths, data.problems, decode=decode):
        key, path, kept = keys[at], paths[at], []
        for index, box in boxes.pop(key, ()):
            if data.has_area(box, header.width, header.height):
                kept.append(box)
            else:
                data.drop(box, f"{file}, annotations[{index}]")
        record = Record(Path(path), header.width, header.height, tuple(kept))
        sizes.compare(file, stated_sides(images[key].get), record)
        if first := records.get(path):  # Each entry may hold a part of its boxes.
            data.notes.append(f"{file} lists {path} again; it is read once, with all its boxes")
            record = record._replace(boxes=tuple(dict.fromkeys(first.boxes + record.boxes)))
        records[path] = record
    sizes.check()
    data.records = list(records.values())
    data.check_not_empty()
    return data


def _boxes_by_image(
    file: Path, annotations: list[Any], images: dict[str, Any], names: dict[str, str]
) -> dict[str, list[tuple[int, Box]]]:
    boxes = defaultdict(list)
    for index, annotation in enumerate(annotations):
        try:
            image, category = _id(annotation["image_id"]), _id(annotation["category_id"])
            if image not in images or category not in names:
                key = "category_id" if image in images else "image_id"
                raise ValueError(
                    f"{key} {annotation[key]} is not defined in the file. "
                    "Define it, or remove the annotation."
                )
            boxes[image].append((index, _box(annotation, names[category])))
        except KeyError as error:
            raise UserError(
                f"{file}, annotations[{index}]: {error} is missing. Give COCO's detection format."
            ) from None
        except ValueError as error:
            raise UserError(f"{file}, annotations[{index}]: {error}") from None
    return boxes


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
    return Box(name, corners, crowd)
