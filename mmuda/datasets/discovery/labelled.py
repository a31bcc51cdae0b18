"""Read a data set in any supported format, which is recognised from its files."""

import os
import re
from dataclasses import replace
from pathlib import Path

from mmuda.datasets.cache import cached_in_run
from mmuda.datasets.discovery.archives import is_archive, unpacked
from mmuda.datasets.discovery.format_detection import find_listings, is_converted, is_listing
from mmuda.datasets.discovery.per_image import PerImageLabels
from mmuda.datasets.discovery.per_split import prefer_listings, read_listing_file, read_listings
from mmuda.datasets.discovery.tree import FileTree
from mmuda.datasets.discovery.yolo_settings import SETTINGS_SUFFIXES, YoloSettings
from mmuda.datasets.formats.label_files import peek, read_json
from mmuda.datasets.formats.unsupported import LABEL_SUFFIXES, refuse_unsupported
from mmuda.datasets.images.folder import (
    OTHER_MEDIA,
    describe_media,
    media_advice,
    read_image_folder,
)
from mmuda.datasets.records import FORMAT_NAMES, Collection
from mmuda.datasets.validation import check_spellings
from mmuda.errors import UserError

_FIX = (
    "Give a folder or a .zip with COCO, Pascal VOC, YOLO, KITTI, LabelMe, CVAT, Label Studio or "
    "CSV labels, a file that lists a whole split, or a data.yaml."
)


@cached_in_run
def read_labelled(path: Path, split: str) -> Collection:
    """Read the split "train" or "val". In "val", difficult objects become regions to ignore."""
    data = _read(path, split)
    return data.for_scoring() if split == "val" else data


@cached_in_run
def read_everything(path: Path) -> Collection:
    """Read all splits, with each image once. A folder with no labels gives just its images."""
    return _read(path, None)


def _read(path: Path, split: str | None) -> Collection:
    if not path.exists():
        raise UserError(f"{path} does not exist. {_FIX}")
    if is_archive(path):
        return _read_archive(path, split)
    data = _read_folder(path, split) if path.is_dir() else _read_file(path, split)
    if data.format in ("labelme", "label-studio", "csv"):  # These declare no classes.
        check_spellings(data)
    return data


def _read_archive(path: Path, split: str | None) -> Collection:
    """Read the unpacked folder, but let messages name files by their place in the archive."""
    folder = unpacked(path)

    def rename(text: str) -> str:
        return text.replace(str(folder), str(path))

    if not FileTree(folder).images:
        raise UserError(
            f"{path} holds no images. Export the data set with its images, or unpack the archive "
            "beside them and give that folder."
        )
    try:
        data = _read(folder, split)
    except UserError as error:
        raise UserError(rename(str(error))) from None
    problems, notes = list(map(rename, data.problems)), list(map(rename, data.notes))
    return replace(data, path=Path(rename(str(data.path))), problems=problems, notes=notes)


def _read_file(path: Path, split: str | None) -> Collection:
    if path.suffix.lower() in SETTINGS_SUFFIXES:
        settings = YoloSettings(os.path.abspath(path))
        if (per_image := PerImageLabels(FileTree(settings.root or path.parent), settings)).format:
            return per_image.read(path, split)
        raise UserError(f"{path} leads to no labels. Put it beside images/ and labels/.")
    if is_listing(str(path)):
        return read_listing_file(path, None, split)
    refuse_unsupported([str(path)])
    raise UserError(
        f"{path} is a file, and not a whole data set. {_FIX}{media_advice([str(path)])}"
    )


def _read_folder(path: Path, split: str | None) -> Collection:
    tree = FileTree(path)
    if data := _read_labels_in_tree(path, tree, split):
        return data

    # The folder may hold only the images, with their labels nearby.
    root = Path(tree.root)
    for file in (Path(f"{root}.json"), root.parent / f"annotations/instances_{root.name}.json"):
        if file.is_file():
            return read_listing_file(file, tree, split)
    if tree.add_parallel_labels(tree.root) and (per_image := PerImageLabels(tree)).labels:
        return per_image.read(path, split)

    # No labels were found. If some file seems to be meant as labels, say what is wrong with it.
    refuse_unsupported(tree.files(*LABEL_SUFFIXES))
    empty = [file for file in tree.files(".json", ".xml", ".csv", ".tsv") if not peek(file).strip()]
    for labels in empty:
        if split or re.search("annot|label", Path(labels).stem):
            raise UserError(f"{labels} is empty. Export the labels again.")
    if split and (documents := tree.files(".json")):
        read_json(documents[0])
    if not tree.images:
        refuse_unsupported(tree.files(*tree.others))
    if split:
        raise UserError(f"{path} holds no labels that mmuda reads. {_FIX}")
    images = read_image_folder(path)
    return replace(images, problems=images.problems + [f"{file}: it is empty" for file in empty])


def _read_labels_in_tree(path: Path, tree: FileTree, split: str | None) -> Collection | None:
    """If there are both listings and per-image label files, read the ones that cover more."""
    listings = find_listings(tree)
    files, per_image = listings[0] if listings else [], None
    other_files = set(tree.files(".xml", ".txt", ".json")).difference(files)
    if other_files or (tree.files(*SETTINGS_SUFFIXES) and not files):
        try:
            per_image = PerImageLabels(tree)
        except UserError:  # Broken leftovers must not block an original listing.
            if not files or is_converted(files[0]):
                raise
    labelled = len(per_image.labels) if per_image else 0
    if files and (not labelled or prefer_listings(files, labelled, tree)):
        data = read_listings(path, tree, listings.pop(0), split)
        if per_image and labelled:
            other, chosen = FORMAT_NAMES[per_image.format], FORMAT_NAMES[data.format]
            data.notes.append(f"its {other} labels are not read; {chosen} is")
    elif per_image and per_image.format:
        data = per_image.read(path, split)
    else:
        return None
    data.notes += [f"{unread[0]} is not read; to use it, give that file" for unread in listings]
    data.problems += describe_media(tree.files(*OTHER_MEDIA))
    return data
