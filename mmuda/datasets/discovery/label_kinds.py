"""Tell which of a folder's files are VOC, YOLO, KITTI or LabelMe labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from itertools import islice

from mmuda.datasets.discovery.locating import ImageIndex, fold
from mmuda.datasets.discovery.pairing import label_stem
from mmuda.datasets.discovery.tree import Tree, folder_of
from mmuda.datasets.formats.kitti import kitti_box
from mmuda.datasets.formats.label_files import peek, read_xml
from mmuda.datasets.formats.labelme import is_labelme
from mmuda.datasets.formats.shapes import is_number
from mmuda.errors import UserError

_SAMPLE = 10


def find_label_files(
    tree: Tree, index: ImageIndex, lists: Container[str], *, expect_yolo: bool
) -> dict[str, list[str]]:
    """By format, the preferred one first. A few files speak for their folder, so that a
    malformed one among them is reported rather than passed over."""

    def has_image(file: str) -> bool:
        return fold(label_stem(file)) in index.by_stem

    found: dict[str, list[str]] = {"voc": [], "yolo": [], "kitti": []}
    for files in _by_folder(tree.files(".xml")):
        sample = sorted(files, key=has_image, reverse=True)[:_SAMPLE]
        if any(_is_voc(file, has_image(file)) for file in sample):
            found["voc"] += [file for file in files if has_image(file) or _is_voc(file, False)]
    blank: list[str] = []  # from folders in which no image has an object
    for files in _by_folder(file for file in tree.files(".txt") if file not in lists):
        paired = list(filter(has_image, files))
        lines = list(islice(filter(None, map(_first_line, paired or files)), _SAMPLE))
        votes = Counter(filter(None, map(_format_of, lines)))
        if votes:
            [(kind, _)] = votes.most_common(1)
        elif paired and lines and expect_yolo:
            kind = "yolo"  # Its files are all malformed.
        else:
            blank += [] if lines else paired
            continue
        found[kind] += [f for f in files if has_image(f) or _format_of(_first_line(f)) == kind]
    # An empty file counts in a folder of labels, or where no other label file has its name.
    taken = {label_stem(file) for file in found["yolo"] + found["kitti"]} if blank else set()
    for file in blank:
        folders = (os.path.basename(folder_of(file)), *tree.parts(folder_of(file)))
        if any("label" in name for name in folders) or (taken and label_stem(file) not in taken):
            found["kitti" if found["kitti"] and not found["yolo"] else "yolo"].append(file)
    labelme: list[str] = []
    for files in _by_folder(tree.files(".json")):
        if any(map(is_labelme, sorted(files, key=has_image, reverse=True)[:_SAMPLE])):
            labelme += [file for file in files if has_image(file) or is_labelme(file)]
    # LabelMe's files often stay beside the labels that were converted from them.
    if len(labelme) > sum(map(len, found.values())):
        found["labelme"] = labelme
    return {kind: files for kind, files in found.items() if files}


def _by_folder(files: Iterable[str]) -> Iterable[list[str]]:
    folders = defaultdict(list)
    for file in files:
        folders[folder_of(file)].append(file)
    return folders.values()


def _is_voc(file: str, has_image: bool) -> bool:
    try:
        return read_xml(file).tag == "annotation"
    except UserError:
        return has_image or "<annotation>" in peek(file)


def _first_line(file: str) -> str:
    lines = map(str.strip, peek(file, 1 << 16).splitlines())
    return next((line for line in lines if line and line[0] != "#"), "")


def _format_of(line: str) -> str | None:
    fields = line.split()
    if len(fields) >= 5 and all(map(is_number, fields)):
        # KITTI's classes may be numbers too, but its boxes are in pixels.
        in_pixels = len(fields) in (15, 16) and max(map(float, fields[4:8])) > 2
        return "kitti" if in_pixels and kitti_box(line) else "yolo"
    return "kitti" if fields and kitti_box(line) else None
