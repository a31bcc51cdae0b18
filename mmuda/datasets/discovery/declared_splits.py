"""Read the splits that a data set declares: in data.yaml, obj.data, or lists such as val.txt."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from mmuda.datasets.discovery.image_index import ImageIndex
from mmuda.datasets.discovery.splits import split_named
from mmuda.datasets.discovery.tree import FileTree, folder_of, image_key, is_image, is_within
from mmuda.datasets.discovery.yolo_settings import YoloSettings
from mmuda.datasets.formats.label_files import MAX_LISTING_BYTES, peek, read_lines

_LABEL_COLUMN = re.compile(r"\s\S+\.xml$")  # PaddleDetection's lists also name the label file.
_OTHER_VOC_TASKS = ("segmentation", "layout", "action")  # the folders beside ImageSets/Main


class DeclaredSplits:
    """Each split has one or more sources: folders of images, or text files that list images.

    Folders that the sources point to outside `tree` are added to it.
    """

    def __init__(self, tree: FileTree, settings: list[YoloSettings], notes: list[str]) -> None:
        self.members: dict[str, set[str]] = {}  # each split's images, after `find_members`
        self.missing: dict[str, dict[str, str]] = {}  # each split's problems, by image key
        self.sources: list[tuple[str, str]] = []  # (split, path)
        for file in settings:
            for split, written in file.splits():
                if found := file.resolve(written):
                    self.sources.append((split, found))
                else:
                    notes.append(f"{file.path} puts {split} in {written}, which is not there")
        in_settings = {split for split, _ in self.sources}
        self.sources += [(s, file) for s, file in _find_lists(tree) if s not in in_settings]
        self.lists = {path for _, path in self.sources if not os.path.isdir(path)}

        folders = [path for _, path in self.sources if path not in self.lists]
        outside = [file for file in self.lists if not (tree.images and is_within(file, tree.root))]
        folders += sorted({folder for file in outside for folder in _listed_folders(file)})
        for folder in folders:
            if not is_within(folder, tree.root):
                tree.add(folder)
                tree.add_parallel_labels(folder)

    def find_members(self, images: list[str], index: ImageIndex, labelled: Container[str]) -> None:
        """Fill in `members` and `missing`. Of two images with one name, prefer a labelled one."""
        known = set(images)
        for split, source in self.sources:
            members = self.members.setdefault(split, set())
            if source not in self.lists:
                inside = {folder.path for folder in index.folders if _is_in(folder.path, source)}
                members.update(image for image in images if folder_of(image) in inside)
                continue
            # Limit the search to the split's folder only if there is one: KITTI's val.txt names
            # images in training/.
            limit = split if any(folder.split == split for folder in index.folders) else None
            for number, written in _entries(source):
                if (exact := os.path.normpath(os.path.join(folder_of(source), written))) in known:
                    members.add(exact)
                elif image := index.locate(written, source, limit, labelled):
                    members.add(image)
                else:
                    key, place = image_key(written.replace("\\", "/")), f"{source}, line {number}"
                    self.missing.setdefault(split, {})[key] = f"{place}: {written} is missing"


def _is_in(folder: str, parent: str) -> bool:
    """Also compare real paths, since a linked folder is indexed under only one of its names."""
    real_folder, real_parent = os.path.realpath(folder), os.path.realpath(parent)
    return is_within(folder, parent) or is_within(real_folder, real_parent)


def _find_lists(tree: FileTree) -> list[tuple[str, str]]:
    """Find text files that are named after a split and list its images."""
    lists, image_keys = [], tree.image_keys()
    for file in tree.files(".txt"):
        name = os.path.basename(file)[:-4]
        # A file such as train01.txt may instead hold an image's labels, in 5 or more fields.
        if (split := split_named(name)) and image_key(name) not in image_keys:
            line = peek(file).strip().partition("\n")[0].strip()
            if 0 < len(line.split()) < 5 or is_image(line):
                lists.append((split, file))
    detection = [(s, f) for s, f in lists if Path(f).parent.name.lower() not in _OTHER_VOC_TASKS]
    return detection or lists


def _entries(file: str) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(file, MAX_LISTING_BYTES):
        if not line.startswith("#"):
            yield number, _LABEL_COLUMN.sub("", line).strip('"')


def _listed_folders(file: str) -> set[str]:
    written = {os.path.dirname(entry) for _, entry in _entries(file)} - {""}
    folders = (os.path.abspath(os.path.join(folder_of(file), folder)) for folder in written)
    return set(filter(os.path.isdir, folders))
