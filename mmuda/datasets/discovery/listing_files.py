"""The listings in a folder: which files they are, in which format, and for which splits."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from mmuda.datasets.discovery.listed_images import as_path, split_of_file
from mmuda.datasets.discovery.locating import fold, stem_of
from mmuda.datasets.discovery.pairing import label_stem
from mmuda.datasets.discovery.splits import choose_split
from mmuda.datasets.discovery.tree import Tree, suffix_of
from mmuda.datasets.formats.coco import parse_coco
from mmuda.datasets.formats.csv_labels import is_label_table, parse_csv
from mmuda.datasets.formats.cvat import parse_cvat
from mmuda.datasets.formats.label_files import MAX_SET_BYTES, peek, read_bytes, read_json
from mmuda.datasets.formats.label_studio import parse_label_studio
from mmuda.datasets.formats.listing import Listing, read_listing
from mmuda.datasets.records import Collection, NoImages, Record
from mmuda.errors import UserError, some_of

CONVERTED = "Converted by mmuda"
_KEYS = ("images", "annotations", "categories")
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")
_STUDIO_KEYS = re.compile(r'"(from_name|completed_by|inner_id|annotator|original_width)"\s*:')


def parser_for(file: str) -> Callable[[Path], Listing] | None:
    """For a file that is given as a listing. The parser says what is wrong with one that isn't."""
    match suffix_of(file):
        case ".json":
            return parse_label_studio if _is_label_studio(file) else parse_coco
        case ".csv" | ".tsv":
            return parse_csv
        case ".xml" if _is_cvat(file):
            return parse_cvat
    return None


def read_listing_file(file: Path, tree: Tree | None, wanted: str | None) -> Collection:
    data = read_listing(listing := _parse(file), tree, wanted)
    if not any(image.boxes for image in listing.images):
        data.problems.append(f"{file}: it lists images, but no boxes")
    return data


def find_listings(tree: Tree) -> list[list[str]]:
    """The files of each format that the folder has, the preferred format first.

    Other files, such as a tool's notes or an image's metadata, are passed over.
    """
    files = tree.files(".json", ".xml", ".csv", ".tsv")
    stems = {fold(stem_of(image)) for image in tree.images} if files else set()
    files = [f for f in files if fold(label_stem(f)) not in stems or _lists_images(f)]
    documents = [file for file in files if suffix_of(file) == ".json"]
    studio = list(filter(_is_label_studio, documents))
    coco = _coco_files([file for file in documents if file not in studio], tree)
    converted = list(filter(is_converted, coco))
    originals = [
        [file for file in coco if file not in converted],
        [file for file in files if suffix_of(file) == ".xml" and _is_cvat(file)],
        studio,
        [file for file in files if suffix_of(file) in (".csv", ".tsv") and is_label_table(file)],
    ]
    return list(filter(None, originals)) or list(filter(None, [converted]))


def is_converted(file: str) -> bool:
    """`mmuda convert` wrote it, from labels that may have been corrected since."""
    return CONVERTED in peek(file, 200)


def outranks(files: list[str], labelled_images: int, tree: Tree) -> bool:
    """Whether to read these listings rather than the label files of so many images."""
    if is_converted(files[0]):
        return False
    if parser_for(files[0]) is parse_coco:
        documents = (coco for coco in map(read_json, files) if isinstance(coco, dict))
        lists = (coco.get("images") for coco in documents if coco.get("annotations"))
        return sum(len(images) for images in lists if isinstance(images, list)) >= labelled_images
    try:
        images = [image for file in files for image in _parse(Path(file)).images]
    except UserError:  # A leftover must not block the label files.
        return False
    named = {fold(stem_of(as_path(image.name))) for image in images}
    return len(named & {fold(stem_of(image)) for image in tree.images}) > labelled_images


def read_listings(path: Path, tree: Tree, files: list[str], wanted: str | None) -> Collection:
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
            "Give the file itself."
        )
    data = read_listing_file(path / os.path.relpath(files[0], tree.root), tree, wanted)
    data.protocol = data.protocol or choice
    return data


def _parse(file: Path) -> Listing:
    parse = parser_for(str(file))
    assert parse
    return parse(file)


def _split_inside(name: str) -> str | None:
    return next((split for split in ("train", "val", "test") if split in name.lower()), None)


def _read_all(path: Path, tree: Tree, splits: dict[str, str | None]) -> Collection:
    """Each image once, however many files list it."""
    data = Collection(path, [])
    records: dict[Path, Record] = {}
    for file, split in splits.items():
        try:
            part = read_listing_file(Path(file), tree, None)
        except NoImages as error:  # One split may be empty, or not downloaded.
            data.problems.append(str(error))
            continue
        data.format = part.format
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
        whole = {split: [record.path for record in part.records]} if split else {}
        for name, images in (part.splits or whole).items():
            data.splits.setdefault(name, []).extend(images)
    data.records = list(records.values())
    data.classes = list(dict.fromkeys(data.classes))
    data.problems = list(dict.fromkeys(data.problems))
    data.check_not_empty()
    return data


def _lists_images(file: str) -> bool:
    """For a file that is named like an image. VOC's XML files are too many to look into."""
    return suffix_of(file) == ".json" and '"images"' in peek(file)


def _is_cvat(file: str) -> bool:
    return bool(re.search(r"<annotations[\s>]", peek(file).replace("\0", "")))


def _is_label_studio(file: str) -> bool:
    start = peek(file, 1 << 16)
    return start.lstrip().startswith("[") and bool(_STUDIO_KEYS.search(start))


def _coco_files(files: list[str], tree: Tree) -> list[str]:
    """COCO's files for other tasks serve only where there is none for detection."""
    detection = [file for file in files if not _OTHER_TASKS.match(os.path.basename(file))]
    others = [file for file in files if _OTHER_TASKS.match(os.path.basename(file))]
    return [f for f in detection if _is_coco(f, tree)] or [f for f in others if _is_coco(f, tree)]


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
