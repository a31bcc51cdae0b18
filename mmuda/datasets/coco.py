"""Read COCO JSON."""

import json
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmuda.datasets.images import find_files, upright_sizes
from mmuda.datasets.records import Box, Collection, Record
from mmuda.errors import UserError, some_of

_SPLIT_WORDS = {"train": ("train",), "val": ("val", "test")}


def read_coco(path: Path, split: str) -> Collection:
    """Read a COCO file, or the file for `split` ("train" or "val") in a folder."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a COCO .json file, or a folder with one.")
    file = _label_file(path, split) if path.is_dir() else path
    try:
        return _parse(file, json.loads(file.read_bytes()))
    except json.JSONDecodeError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}. Give valid JSON.") from error
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} is not a COCO detection file: {cause}. It needs 'images' (id, file_name), "
            "'categories' (id, name) and 'annotations' (image_id, category_id, bbox)."
        ) from error


def _label_file(folder: Path, split: str) -> Path:
    files = find_files(folder, (".json",))
    if not files and (beside := Path(f"{folder}.json")).is_file():
        return beside
    if not files:
        raise UserError(f"{folder} holds no COCO .json file. Give a labelled data set.")
    names = {file: str(file.relative_to(folder)) for file in files}

    def named(word: str) -> list[Path]:
        return [file for file, name in names.items() if word in name.lower()]

    unsplit = not any(named(word) for words in _SPLIT_WORDS.values() for word in words)
    matches = files if unsplit else next(filter(None, map(named, _SPLIT_WORDS[split])), [])
    if len(matches) != 1:
        raise UserError(
            f"{folder} holds {some_of(names.values())}, and no single one is the {split} split. "
            "Give the .json file itself."
        )
    return matches[0]


def _parse(file: Path, coco: dict[str, Any]) -> Collection:
    categories = _by_id(file, coco["categories"], "categories")
    names = {key: _name(file, category) for key, category in categories.items()}
    images = _by_id(file, coco["images"], "images")
    if not images:
        raise UserError(f"{file} lists no images. Export the data set again.")
    # By id, so that the order of the file's entries decides nothing.
    ordered = sorted(names, key=lambda key: (len(key), key))
    data = Collection(file, [], list(dict.fromkeys(names[key] for key in ordered)))
    boxes: defaultdict[str, list[Box]] = defaultdict(list)
    for index, annotation in enumerate(coco["annotations"]):
        where = f"{file}, annotations[{index}]"
        for key, known in (("image_id", images), ("category_id", names)):
            if _id(annotation[key]) not in known:
                raise UserError(
                    f"{where}: {key} {annotation[key]} is not defined in the file. "
                    "Define it, or remove the annotation."
                )
        box = _box(where, annotation, names[_id(annotation["category_id"])])
        boxes[_id(annotation["image_id"])] += data.with_area([box], where)

    file_names = [image["file_name"].replace("\\", "/") for image in images.values()]
    root = _image_root(file, file_names)
    paths = [root / name for name in file_names]
    for (key, image), path, size in zip(images.items(), paths, upright_sizes(paths), strict=True):
        if size is None:
            data.problems.append(
                f"{path}: {'not a readable image' if path.exists() else 'missing'}"
            )
            continue
        _check_size(file, path, image, size)
        data.records.append(Record(path, *size, tuple(boxes[key])))
    if not data.records:
        raise UserError(f"No image of {file} can be read: {some_of(paths)}. Copy them again.")
    return data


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
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise UserError(f"{file}: category {category['id']} has no name. Classes match by name.")
    return name


def _box(where: str, annotation: dict[str, Any], name: str) -> Box:
    try:
        x, y, width, height = map(float, annotation["bbox"])
        if not math.isfinite(x + y + width + height):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{where}: bbox is {annotation.get('bbox')}. Make it [x, y, width, height]."
        ) from None
    return Box(name, (x, y, x + width, y + height), bool(float(annotation.get("iscrowd") or 0)))


def _image_root(file: Path, file_names: list[str]) -> Path:
    """The usual place that holds the most of the listed images."""
    split = file.stem.removeprefix("instances_")
    folders = (file.parent, file.parent / "..", file.parent / ".." / "..")
    inner = (split, f"images/{split}", "images", "data", ".")
    places = [(folder / name).resolve() for folder in folders for name in inner]
    sample = file_names[:: len(file_names) // 50 + 1]
    found = {place: sum((place / name).is_file() for name in sample) for place in places}
    root = max(found, key=found.__getitem__)
    if not found[root]:
        raise UserError(
            f"{file} lists {file_names[0]}, which is in none of the usual places. "
            f"Put its images in {places[0]}."
        )
    return root


def _check_size(file: Path, path: Path, image: dict[str, Any], size: tuple[int, int]) -> None:
    stated = tuple(round(float(image.get(side) or 0)) for side in ("width", "height"))
    if all(stated) and stated != size:
        raise UserError(
            f"{file} says that {path} is {stated[0]}x{stated[1]}, but upright it is "
            f"{size[0]}x{size[1]}, so its boxes would be misplaced. It was resized or rotated "
            "after labelling: use the image that was labelled, or correct its entry."
        )
