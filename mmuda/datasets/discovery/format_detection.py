"""Tell which files of a folder are labels, and in which format."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container
from itertools import islice
from pathlib import Path

from mmuda.datasets.discovery.splits import split_of_file
from mmuda.datasets.discovery.tree import FileTree, folder_of, group_by, label_key, suffix_of
from mmuda.datasets.formats.coco import COCO_KEYS, parse_coco
from mmuda.datasets.formats.csv_labels import is_label_table, parse_csv
from mmuda.datasets.formats.cvat import is_cvat, parse_cvat
from mmuda.datasets.formats.fields import is_number
from mmuda.datasets.formats.kitti import kitti_box
from mmuda.datasets.formats.label_files import peek, read_bytes, read_json, read_xml
from mmuda.datasets.formats.label_studio import is_label_studio, parse_label_studio
from mmuda.datasets.formats.labelme import is_labelme
from mmuda.datasets.formats.listing import Listing
from mmuda.errors import UserError

CONVERTED = "Converted by mmuda"
_OTHER_COCO_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")
_SAMPLED_FILES = 10


def is_listing(file: str) -> bool:
    """Whether a file that the user gave directly could be a listing."""
    if suffix_of(file) == ".xml":
        return is_cvat(file)
    return suffix_of(file) in (".json", ".csv", ".tsv") and not is_labelme(file)


def listing_parser(file: str) -> Callable[[Path], Listing]:
    if suffix_of(file) == ".json":
        return parse_label_studio if is_label_studio(file) else parse_coco
    return parse_cvat if suffix_of(file) == ".xml" else parse_csv


def is_converted(file: str) -> bool:
    """Whether `mmuda convert` wrote the file. Its originals may have been corrected since."""
    return CONVERTED in peek(file, 200)


def find_listings(tree: FileTree) -> list[list[str]]:
    """Return the listings of each format that the tree has, with the preferred format first."""
    image_keys = tree.image_keys()

    def candidates(*suffixes: str) -> list[str]:
        """A file that is named after an image is that image's own, unless it looks like COCO."""
        return [
            file
            for file in tree.files(*suffixes)
            if label_key(file) not in image_keys
            or (".json" in suffixes and '"images"' in peek(file))
        ]

    studio = list(filter(is_label_studio, candidates(".json")))
    documents = [file for file in candidates(".json") if file not in studio]
    other_tasks = [file for file in documents if _OTHER_COCO_TASKS.match(os.path.basename(file))]
    coco = [file for file in documents if file not in other_tasks and _is_coco(file, tree)]
    coco = coco or [file for file in other_tasks if _is_coco(file, tree)]
    originals = [
        [file for file in coco if not is_converted(file)],
        list(filter(is_cvat, candidates(".xml"))),
        studio,
        list(filter(is_label_table, candidates(".csv", ".tsv"))),
    ]
    # Conversions are used only if nothing else is there.
    return list(filter(None, originals if any(originals) else [coco]))


def find_label_files(
    tree: FileTree, split_lists: Container[str], *, has_class_names: bool
) -> dict[str, list[str]]:
    """Return the per-image label files of each format, with the preferred format first.

    A sample decides the format of a whole folder, so that a malformed file in it is reported and
    not silently ignored.
    """
    image_keys = tree.image_keys()

    def has_image(file: str) -> bool:
        return label_key(file) in image_keys

    def recognise(suffix: str, is_format: Callable[[str], bool]) -> list[str]:
        found = []
        for files in group_by(tree.files(suffix), folder_of).values():
            if any(map(is_format, sorted(files, key=has_image, reverse=True)[:_SAMPLED_FILES])):
                found += [file for file in files if has_image(file) or is_format(file)]
        return found

    def is_voc(file: str) -> bool:
        try:
            return read_xml(file).tag == "annotation"
        except UserError:
            return has_image(file) or "<annotation>" in peek(file)

    found = {"voc": recognise(".xml", is_voc), "yolo": [], "kitti": []}
    texts = tree.files(".txt")
    expect_yolo = has_class_names or any(Path(f).parent.name == "labels" for f in texts[:100])
    empty = []  # the label files of folders in which no image has an object
    for files in group_by((file for file in texts if file not in split_lists), folder_of).values():
        paired = list(filter(has_image, files))
        lines = list(islice(filter(None, map(_first_line, paired or files)), _SAMPLED_FILES))
        votes = Counter(filter(None, map(_format_of_line, lines)))
        if not lines:
            empty += paired
        elif votes or (paired and expect_yolo):  # With no votes, all the files are malformed.
            kind = max(votes, key=votes.__getitem__, default="yolo")
            found[kind] += [
                f for f in files if has_image(f) or _format_of_line(_first_line(f)) == kind
            ]
    # An empty file counts if it is in a label folder, or if no other label file has its name.
    taken = set(map(label_key, found["yolo"] + found["kitti"])) if empty else set()
    for file in empty:
        folders = (Path(file).parent.name, *tree.parts_below_root(folder_of(file)))
        if any("label" in name for name in folders) or (taken and label_key(file) not in taken):
            found["kitti" if found["kitti"] and not found["yolo"] else "yolo"].append(file)
    # LabelMe's files often remain beside the labels that were converted from them.
    if len(labelme := recognise(".json", is_labelme)) > sum(map(len, found.values())):
        found["labelme"] = labelme
    return {kind: files for kind, files in found.items() if files}


def _is_coco(file: str, tree: FileTree) -> bool:
    content = read_bytes(file)
    keys = {key for key in COCO_KEYS if f'"{key}"'.encode() in content}
    if keys == COCO_KEYS:  # Parsing is slow, and this file may be for a split that isn't needed.
        return True
    try:
        document = read_json(file)
    except UserError:  # Report invalid JSON only in a file that seems to be meant as labels.
        name = os.path.basename(file).lower()
        if keys or split_of_file(file, tree) or re.search("annot|label|coco|instances", name):
            raise
        return False
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def _first_line(file: str) -> str:
    lines = map(str.strip, peek(file, 1 << 16).splitlines())
    return next((line for line in lines if line and not line.startswith("#")), "")


def _format_of_line(line: str) -> str | None:
    fields = line.split()
    if len(fields) >= 5 and all(map(is_number, fields)):
        # KITTI's classes may be numbers too, but its boxes are in pixels.
        in_pixels = len(fields) in (15, 16) and max(map(float, fields[4:8])) > 2
        return "kitti" if in_pixels and kitti_box(line) else "yolo"
    return "kitti" if kitti_box(line) else None
