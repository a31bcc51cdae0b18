"""The COCO files of a folder, and their splits."""

import os
import re
from pathlib import Path

from mmuda.datasets.coco import read_coco
from mmuda.datasets.coco_images import split_of_file
from mmuda.datasets.label_files import MAX_SET_BYTES, peek, read_bytes, read_json
from mmuda.datasets.locating import fold, stem_of
from mmuda.datasets.pairing import label_stem
from mmuda.datasets.records import Collection, NoImages, Record
from mmuda.datasets.splits import choose_split
from mmuda.datasets.tree import Tree
from mmuda.errors import UserError, some_of

CONVERTED = "Converted by mmuda"
_KEYS = ("images", "annotations", "categories")
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")


def find_coco_files(tree: Tree) -> list[str]:
    """Other JSON, such as a tool's notes or an image's metadata, is passed over."""
    files = tree.files(".json")
    stems = {fold(stem_of(image)) for image in tree.images} if files else set()
    files = [f for f in files if fold(label_stem(f)) not in stems or '"images"' in peek(f)]
    detection = [file for file in files if not _OTHER_TASKS.match(os.path.basename(file))]
    for candidates in (detection, files):
        if found := [file for file in candidates if _is_coco(file, tree)]:
            return [file for file in found if not is_converted(file)] or found
    return []


def is_converted(file: str) -> bool:
    """`mmuda convert` wrote it, from labels that may have been corrected since."""
    return CONVERTED in peek(file, 200)


def count_images(files: list[str]) -> int:
    documents = map(read_json, files)
    return sum(len(coco.get("images") or ()) for coco in documents if isinstance(coco, dict))


def read_coco_folder(path: Path, tree: Tree, files: list[str], wanted: str | None) -> Collection:
    splits = {file: split_of_file(file, tree) for file in files}
    if len(files) > 1 and not any(splits.values()):  # as in mytrain.json and myval.json.
        splits = {file: _split_inside(os.path.relpath(file, tree.root)) for file in files}
    if wanted is None:
        return _read_all(path, tree, splits)
    choice = ""
    if named := set(filter(None, splits.values())):
        # Files in no split count as one more, so that val.json never serves for training.
        available = named | ({"(unnamed)"} if None in splits.values() else set())
        chosen, choice = choose_split(path, available, wanted)
        files = [file for file in files if splits[file] == chosen]
    if len(files) > 1:
        names = (os.path.relpath(file, tree.root) for file in files)
        raise UserError(
            f"{path} holds {some_of(names)}, and no single one is the {wanted} split. "
            "Give the .json file itself."
        )
    data = read_coco(path / os.path.relpath(files[0], tree.root), tree, decode=wanted == "val")
    data.protocol = choice
    return data


def _split_inside(name: str) -> str | None:
    return next((split for split in ("train", "val", "test") if split in name.lower()), None)


def _read_all(path: Path, tree: Tree, splits: dict[str, str | None]) -> Collection:
    """Each image once, however many files list it."""
    data = Collection(path, [], format="coco")
    records: dict[Path, Record] = {}
    for file, split in splits.items():
        try:
            part = read_coco(Path(file), tree)
        except NoImages as error:  # One split may be empty, or not downloaded.
            data.problems.append(str(error))
            continue
        data.classes += part.classes
        data.notes += part.notes
        data.problems += part.problems
        differing = []
        fresh = False
        for record in part.records:
            first = records.setdefault(record.path, record)
            fresh |= first is record
            if first is not record and sorted(first.boxes) != sorted(record.boxes):
                differing.append(record.path.name)
        data.dropped += part.dropped * fresh
        if differing:
            data.problems.append(
                f"{file}: its boxes for {some_of(differing)}, since an earlier file has others"
            )
        if split:
            data.splits.setdefault(split, []).extend(record.path for record in part.records)
    data.records = list(records.values())
    data.classes = list(dict.fromkeys(data.classes))
    data.problems = list(dict.fromkeys(data.problems))
    data.check_not_empty()
    return data


def _is_coco(file: str, tree: Tree) -> bool:
    content = read_bytes(file, MAX_SET_BYTES)
    keys = [key for key in _KEYS if f'"{key}"'.encode() in content]
    if len(keys) == len(_KEYS):  # Not parsed yet, as it may be another split's.
        return True
    try:
        document = read_json(file)
    except UserError:
        name = os.path.basename(file).lower()
        if keys or split_of_file(file, tree) or re.search("annot|label|coco|instances", name):
            raise
        return False
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()
