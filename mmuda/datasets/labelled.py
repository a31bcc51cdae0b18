"""Any labelled data set, its format recognised from the folder."""

import os
from pathlib import Path

from mmuda.datasets.coco import read_coco
from mmuda.datasets.coco_folder import count_images, find_coco_files, is_converted, read_coco_folder
from mmuda.datasets.foreign import LABEL_SUFFIXES, refuse_foreign
from mmuda.datasets.images import OTHER_MEDIA, describe_other_media, media_advice, read_image_folder
from mmuda.datasets.label_files import read_json
from mmuda.datasets.memory import remembered
from mmuda.datasets.per_image import PerImageLabels
from mmuda.datasets.records import Collection
from mmuda.datasets.tree import LABEL_FOLDERS, Tree, counterparts
from mmuda.datasets.yolo_settings import SETTINGS_SUFFIXES
from mmuda.errors import UserError

_DATA = "Give a COCO, Pascal VOC, YOLO or KITTI folder, a COCO .json file or a data.yaml."


@remembered
def read_labelled(path: Path, split: str) -> Collection:
    """The images and boxes of `split`: "train" or "val"."""
    if data := _read(path, split):
        return data
    raise UserError(f"{path} holds no labels that mmuda reads. {_DATA}")


@remembered
def read_everything(path: Path) -> Collection:
    """All splits, each image once. A folder with no labels gives just its images."""
    return _read(path, None) or read_image_folder(path)


def _read(path: Path, split: str | None) -> Collection | None:
    if not path.exists():
        raise UserError(f"{path} does not exist. {_DATA}")
    if not path.is_dir():
        return _read_file(path, split)
    tree = Tree(path)
    if data := _read_folder(path, tree, split):
        return data
    # The folder may be the images' half of a data set.
    folder = Path(tree.root)
    beside = (
        Path(f"{tree.root}.json"),
        folder.parent / f"annotations/instances_{folder.name}.json",
    )
    if file := next(filter(Path.is_file, beside), None):
        return read_coco(file, tree, decode=split == "val")
    for labels in counterparts(tree.root, LABEL_FOLDERS)[:1]:
        tree.add(labels)
        if (per_image := PerImageLabels(tree)).labels:
            return per_image.read(path, split)
    refuse_foreign(tree.files(*LABEL_SUFFIXES))
    if split:  # Labels were promised, so say what is wrong with a likely file.
        for json_file in tree.files(".json")[:1]:
            read_json(json_file)
    if not tree.images:
        refuse_foreign(tree.files(*tree.others))
    return None


def _read_file(path: Path, split: str | None) -> Collection | None:
    if path.suffix.lower() == ".json":
        return read_coco(path, decode=split == "val")
    if path.suffix.lower() in SETTINGS_SUFFIXES:
        per_image = PerImageLabels(Tree(path.parent), os.path.abspath(path))
        if per_image.format:
            return per_image.read(path, split)
        raise UserError(
            f"{path} leads to no labels. Put it in the folder with images/ and labels/."
        )
    refuse_foreign([str(path)])
    advice = media_advice([str(path)])
    raise UserError(f"{path} is a file, and not a whole data set. {_DATA}{advice}")


def _read_folder(path: Path, tree: Tree, split: str | None) -> Collection | None:
    """Of two formats, the one that covers more images; COCO if they cover the same."""
    coco_files = find_coco_files(tree)
    try:
        per_image = PerImageLabels(tree) if _may_be_per_image(tree, coco_files) else None
    except UserError:
        if not coco_files or is_converted(coco_files[0]):
            raise
        per_image = None  # Leftovers beside a COCO file must not block it.
    if per_image and per_image.labels and coco_files:
        if is_converted(coco_files[0]) or count_images(coco_files) < len(per_image.labels):
            data = per_image.read(path, split)
            data.notes.append(f"{coco_files[0]} is not read; to use it, give that file")
        else:
            data = read_coco_folder(path, tree, coco_files, split)
            data.notes.append(f"its {str(per_image.format).upper()} labels are not read; COCO is")
    elif coco_files:
        data = read_coco_folder(path, tree, coco_files, split)
    elif per_image and per_image.format:
        data = per_image.read(path, split)
    else:
        return None
    data.problems += describe_other_media(tree.files(*OTHER_MEDIA))
    return data


def _may_be_per_image(tree: Tree, coco_files: list[str]) -> bool:
    return bool(tree.files(".xml", ".txt") or (tree.files(*SETTINGS_SUFFIXES) and not coco_files))
