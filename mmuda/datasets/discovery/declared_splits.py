"""The splits that a data set states: in data.yaml or obj.data, or in lists such as val.txt."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path

from mmuda.datasets.discovery.locating import ImageIndex, fold, stem_of
from mmuda.datasets.discovery.splits import split_called
from mmuda.datasets.discovery.tree import (
    IMAGE_SUFFIXES,
    LABEL_FOLDERS,
    Tree,
    counterparts,
    folder_of,
    is_within,
    suffix_of,
)
from mmuda.datasets.discovery.yolo_settings import YoloSettings
from mmuda.datasets.formats.label_files import MAX_SET_BYTES, peek, read_lines

_LABEL_COLUMN = re.compile(r"\s\S+\.xml$")  # PaddleDetection's lists name both files.
_OTHER_TASKS = ("segmentation", "layout", "action")  # VOC's lists beside ImageSets/Main


class DeclaredSplits:
    """Making one adds to `tree` the folders outside it that the data set points to."""

    def __init__(self, tree: Tree, settings: list[YoloSettings], notes: list[str]) -> None:
        self.places: list[tuple[str, str]] = []
        for each in settings:
            for split, written in each.splits():
                if found := each.resolve(written):
                    self.places.append((split, found))
                else:
                    notes.append(f"{each.file} puts {split} in {written}, which is not there")
        stated = {split for split, _ in self.places}
        self.places += [place for place in _lists(tree) if place[0] not in stated]
        self.lists = {place for _, place in self.places if not os.path.isdir(place)}
        outside = [place for _, place in self.places if place not in self.lists]
        far = [file for file in self.lists if not (tree.images and is_within(file, tree.root))]
        outside += sorted({folder for file in far for folder in _listed_folders(file)})
        for folder in outside:
            if not is_within(folder, tree.root):
                for each_folder in (folder, *counterparts(folder, LABEL_FOLDERS)[:1]):
                    tree.add(each_folder)
        self.members: dict[str, set[str]] = {}
        self.missing: defaultdict[str, dict[str, str]] = defaultdict(dict)  # problems, by stem

    def find_members(self, images: list[str], index: ImageIndex, labelled: Container[str]) -> None:
        known = set(images)
        for split, place in self.places:
            members = self.members.setdefault(split, set())
            if place not in self.lists:
                inside = {each.path for each in index.folders if _leads_into(each.path, place)}
                members.update(image for image in images if folder_of(image) in inside)
                continue
            # KITTI's val.txt names images in training/, so only a folder that exists binds.
            bound = split if split in index.splits else None
            for number, written in _entries(place):
                if (exact := os.path.normpath(os.path.join(folder_of(place), written))) in known:
                    members.add(exact)
                elif image := index.locate(written, place, bound, labelled):
                    members.add(image)
                else:
                    problem = f"{place}, line {number}: {written} is missing"
                    self.missing[split][fold(stem_of(written.replace("\\", "/")))] = problem


def _leads_into(folder: str, place: str) -> bool:
    """A folder with two names, such as images -> JPEGImages, was walked under only one."""
    return is_within(folder, place) or is_within(os.path.realpath(folder), os.path.realpath(place))


def _lists(tree: Tree) -> list[tuple[str, str]]:
    files = [
        (split, file)
        for file in tree.files(".txt")
        if (split := split_called(file.rpartition(os.sep)[2][:-4]))
    ]
    # train01.txt may as well be the labels of train01.jpg.
    stems = {fold(stem_of(image)) for image in tree.images} if files else set()
    files = [(s, f) for s, f in files if fold(Path(f).stem) not in stems and _is_list(f)]
    main = [place for place in files if Path(place[1]).parent.name.lower() not in _OTHER_TASKS]
    return main or files


def _is_list(file: str) -> bool:
    """Not empty, and not the labels of an image that is missing."""
    line = peek(file).strip().partition("\n")[0].strip()
    return 0 < len(line.split()) < 5 or suffix_of(line) in IMAGE_SUFFIXES


def _entries(file: str) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(file, MAX_SET_BYTES):
        if not line.startswith("#"):
            yield number, _LABEL_COLUMN.sub("", line).strip('"')


def _listed_folders(file: str) -> set[str]:
    written = {os.path.dirname(entry) for _, entry in _entries(file)} - {""}
    folders = (os.path.abspath(os.path.join(folder_of(file), folder)) for folder in written)
    return set(filter(os.path.isdir, folders))
