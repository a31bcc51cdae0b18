"""Read a data set that has a listing for each split: COCO, CVAT, Label Studio or CSV."""

import os
from pathlib import Path

from mmuda.datasets.discovery.format_detection import is_converted, listing_parser
from mmuda.datasets.discovery.image_index import path_from_url
from mmuda.datasets.discovery.splits import choose_split, split_of_file
from mmuda.datasets.discovery.tree import FileTree, image_key
from mmuda.datasets.formats.coco import parse_coco
from mmuda.datasets.formats.label_files import read_json
from mmuda.datasets.formats.listing import read_listing
from mmuda.datasets.records import Collection, NoImages, Record
from mmuda.errors import UserError, some_of


def read_listing_file(file: Path, tree: FileTree | None, wanted: str | None) -> Collection:
    listing = listing_parser(str(file))(file)
    data = read_listing(listing, tree, wanted)
    if not any(image.boxes for image in listing.images):
        data.problems.append(f"{file}: it lists images, but no boxes")
    return data


def read_listings(path: Path, tree: FileTree, files: list[str], wanted: str | None) -> Collection:
    """Read the file of the split `wanted`, or all the files if it is None."""
    splits = {file: split_of_file(file, tree) for file in files}
    names = {file: os.path.relpath(file, tree.root) for file in files}
    if len(files) > 1 and not any(splits.values()):  # Match loosely, for names like mytrain.json.
        for file, name in names.items():
            splits[file] = next((s for s in ("train", "val", "test") if s in name.lower()), None)
    if wanted is None:
        return _read_all(path, tree, splits)
    description = ""
    if any(splits.values()):
        chosen, description = choose_split(path, splits.values(), wanted)
        files = [file for file in files if splits[file] == chosen]
    if len(files) > 1:
        raise UserError(
            f"{path} holds {some_of(map(names.get, files))}, and no single one is the {wanted} "
            "split. Give the file itself."
        )
    data = read_listing_file(path / names[files[0]], tree, wanted)
    data.protocol = data.protocol or description
    return data


def prefer_listings(files: list[str], labelled_images: int, tree: FileTree) -> bool:
    """Whether to read these listings, and not the per-image files that label so many images."""
    if is_converted(files[0]):
        return False
    if listing_parser(files[0]) is parse_coco:  # COCO wins a tie, and the other listings lose it.
        documents = (coco for coco in map(read_json, files) if isinstance(coco, dict))
        lists = (coco.get("images") for coco in documents if coco.get("annotations"))
        return sum(len(images) for images in lists if isinstance(images, list)) >= labelled_images
    try:
        entries = [entry for file in files for entry in listing_parser(file)(Path(file)).images]
    except UserError:  # A broken leftover must not block the per-image labels.
        return False
    listed = {image_key(path_from_url(entry.image)) for entry in entries}
    return len(listed & tree.image_keys()) > labelled_images


def _read_all(path: Path, tree: FileTree, splits: dict[str, str | None]) -> Collection:
    """Merge the listings. An image that several of them list gets the boxes of the first."""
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
        if any(record.path not in records for record in part.records):
            data.dropped += part.dropped
        conflicts = []
        for record in part.records:
            first = records.setdefault(record.path, record)
            if first is not record and sorted(first.boxes) != sorted(record.boxes):
                conflicts.append(record.path.name)
        if conflicts:
            data.problems.append(
                f"{file}: its boxes for {some_of(conflicts)}, which differ from an earlier file's"
            )
        whole_file = {split: [record.path for record in part.records]} if split else {}
        for name, images in (part.splits or whole_file).items():
            data.splits.setdefault(name, []).extend(images)
    data.records = list(records.values())
    data.classes = list(dict.fromkeys(data.classes))
    data.problems = list(dict.fromkeys(data.problems))
    data.check_not_empty()
    return data
