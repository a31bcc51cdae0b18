"""Any labelled data set, its format recognised from the folder."""

import os
import re
from pathlib import Path

from mmuda.datasets.cache import cached_in_run
from mmuda.datasets.discovery.archives import is_archive, unpacked
from mmuda.datasets.discovery.listing_files import (
    find_listings,
    is_converted,
    outranks,
    parser_for,
    read_listing_file,
    read_listings,
)
from mmuda.datasets.discovery.per_image import PerImageLabels
from mmuda.datasets.discovery.spellings import check_spellings
from mmuda.datasets.discovery.tree import LABEL_FOLDERS, Tree, counterparts
from mmuda.datasets.discovery.yolo_settings import SETTINGS_SUFFIXES, YoloSettings
from mmuda.datasets.formats.foreign import LABEL_SUFFIXES, refuse_foreign
from mmuda.datasets.formats.label_files import peek, read_json
from mmuda.datasets.formats.labelme import is_labelme
from mmuda.datasets.images.folder import (
    OTHER_MEDIA,
    describe_other_media,
    media_advice,
    read_image_folder,
)
from mmuda.datasets.records import FORMAT_NAMES, Collection
from mmuda.errors import UserError

_DATA = (
    "Give a folder or a .zip with COCO, Pascal VOC, YOLO, KITTI, LabelMe, CVAT, Label Studio or "
    "CSV labels, a file that lists a whole split, or a data.yaml."
)
# Formats that have no list of classes, so that a name is spelt out for each box.
_TYPED_NAMES = ("labelme", "label-studio", "csv")


@cached_in_run
def read_labelled(path: Path, split: str) -> Collection:
    """The images and boxes of `split`: "train", or "val", in which difficult objects are crowds."""
    if data := _read(path, split):
        return data.for_scoring() if split == "val" else data
    raise UserError(f"{path} holds no labels that mmuda reads. {_DATA}")


@cached_in_run
def read_everything(path: Path) -> Collection:
    """All splits, each image once. A folder with no labels gives just its images."""
    return _read(path, None) or read_image_folder(unpacked(path))


def _read(path: Path, split: str | None) -> Collection | None:
    if not path.exists():
        raise UserError(f"{path} does not exist. {_DATA}")
    if is_archive(path):
        return _read_archive(path, split)
    data = _read_folder(path, split) if path.is_dir() else _read_file(path, split)
    if data and data.format in _TYPED_NAMES:
        check_spellings(data)
    return data


def _read_archive(path: Path, split: str | None) -> Collection | None:
    """Messages name a file by its place in the archive, rather than in the cache."""
    folder = unpacked(path)

    def renamed(text: str) -> str:
        return text.replace(str(folder), str(path))

    if not Tree(folder).images:
        raise UserError(
            f"{path} holds no images. Export the data set with its images, or unpack the archive "
            "beside them and give that folder."
        )
    try:
        data = _read(folder, split)
    except UserError as error:
        raise UserError(renamed(str(error))) from None
    if data:
        data.path = Path(renamed(str(data.path)))
        data.problems[:] = map(renamed, data.problems)
        data.notes[:] = map(renamed, data.notes)
    return data


def _read_folder(path: Path, split: str | None) -> Collection | None:
    tree = Tree(path)
    if data := _read_labels_in(path, tree, split):
        return data
    # The folder may be the images' half of a data set.
    folder = Path(tree.root)
    beside = (
        Path(f"{tree.root}.json"),
        folder.parent / f"annotations/instances_{folder.name}.json",
    )
    if file := next(filter(Path.is_file, beside), None):
        return read_listing_file(file, tree, split)
    for labels in counterparts(tree.root, LABEL_FOLDERS)[:1]:
        tree.add(labels)
        if (per_image := PerImageLabels(tree)).labels:
            return per_image.read(path, split)
    refuse_foreign(tree.files(*LABEL_SUFFIXES))
    for labels in tree.files(".json", ".xml", ".csv"):
        if (split or re.search("annot|label", Path(labels).stem)) and not peek(labels).strip():
            raise UserError(f"{labels} is empty. Export the labels again.")
    if split:  # Labels were promised, so say what is wrong with a likely file.
        for json_file in tree.files(".json")[:1]:
            read_json(json_file)
    if not tree.images:
        refuse_foreign(tree.files(*tree.others))
    return None


def _read_file(path: Path, split: str | None) -> Collection:
    file = os.path.abspath(path)
    if path.suffix.lower() in SETTINGS_SUFFIXES:
        per_image = PerImageLabels(Tree(YoloSettings(file).root or path.parent), file)
        if per_image.format:
            return per_image.read(path, split)
        raise UserError(
            f"{path} leads to no labels. Put it in the folder with images/ and labels/."
        )
    if parser_for(file) and not is_labelme(file):
        return read_listing_file(path, None, split)
    refuse_foreign([str(path)])
    advice = media_advice([str(path)])
    raise UserError(f"{path} is a file, and not a whole data set. {_DATA}{advice}")


def _read_labels_in(path: Path, tree: Tree, split: str | None) -> Collection | None:
    """Of two formats, the one that covers more images."""
    listings = find_listings(tree)
    files = listings[0] if listings else []
    try:
        per_image = PerImageLabels(tree) if _may_be_per_image(tree, files) else None
    except UserError:
        if not files or is_converted(files[0]):
            raise
        per_image = None  # Leftovers beside a listing must not block it.
    labelled = len(per_image.labels) if per_image else 0
    if files and (not labelled or outranks(files, labelled, tree)):
        data = read_listings(path, tree, listings.pop(0), split)
        if per_image and per_image.format and labelled:
            other, chosen = FORMAT_NAMES[per_image.format], FORMAT_NAMES[data.format]
            data.notes.append(f"its {other} labels are not read; {chosen} is")
    elif per_image and per_image.format:
        data = per_image.read(path, split)
    else:
        return None
    data.notes += [f"{unread[0]} is not read; to use it, give that file" for unread in listings]
    data.problems += describe_other_media(tree.files(*OTHER_MEDIA))
    return data


def _may_be_per_image(tree: Tree, listings: list[str]) -> bool:
    others = set(tree.files(".xml", ".txt", ".json")).difference(listings)
    return bool(others or (tree.files(*SETTINGS_SUFFIXES) and not listings))
