"""Recognise label formats that mmuda doesn't read, and say what to export instead."""

import re
from collections.abc import Iterable

from mmuda.datasets.discovery.tree import folder_of, group_by, suffix_of
from mmuda.datasets.formats.label_files import peek
from mmuda.errors import UserError

CSV_COLUMNS = "Name the columns filename, class, xmin, ymin, xmax and ymax."
_EXPORT = "Export the labels as COCO, Pascal VOC, YOLO or KITTI."
_UNPACK = "Unpack it, and give the folder."
# Each row has a suffix, patterns that must all occur in the file's start, a name, and the fix.
_FORMATS = (
    (".json", [r"^\s*\{", '"from_name"'], "one Label Studio task", "Export the project as JSON."),
    (".json", ['"items"|"dm_format_version"', '"categories"'], "Datumaro's JSON", _EXPORT),
    (
        ".json",
        ['"_cls"|"sample_fields"|"bounding_box"'],
        "FiftyOne's own JSON",
        "Export with dataset_type=fo.types.COCODetectionDataset.",
    ),
    (".json", ['"shape_attributes"|"_via_'], "VIA's own JSON", "In VIA, export as COCO."),
    (".json", ['"coordinates"', '"annotations?"', '"label"'], "Create ML's JSON", _EXPORT),
    (".json", ['"classTitle"'], "Supervisely's JSON", _EXPORT),
    (".json", ['"box2d"'], "BDD100K's JSON", _EXPORT),
    (
        ".json",
        [r"^\s*\[", '"bbox"', '"score"'],
        "a list of predictions, not a data set",
        "`mmuda predict --format coco` writes one.",
    ),
    (".csv", ["region_shape"], "VIA's own CSV", "In VIA, export as COCO."),
    (
        ".csv",
        [r"(?i)[xy][ _]?(min|max|cent)|bbox|\.(jpe?g|png)\W+\d+\W+\d+\W+\d+\W+\d"],
        "a table of boxes with missing or unknown columns",
        CSV_COLUMNS,
    ),
    (".txt", [r"(?i)\.(jpe?g|png) \d+,\d+,\d+,\d+,\d"], "Keras YOLO's list of boxes", _EXPORT),
    (".txt", [r"(?m)^([-\d.]+ ){8}[A-Za-z]"], "DOTA's rotated boxes", _EXPORT),
    (".txt", [r"(?m)^([-\d.]+, ?){4,}[-\d.]+"], "labels with commas between the fields", _EXPORT),
    (".tfrecord", [], "a TFRecord", _EXPORT),
    (".zip", [], "an archive inside the data set", "Give the .zip file itself."),
    *((suffix, [], "an archive", _UNPACK) for suffix in (".tar", ".gz", ".tgz", ".7z", ".rar")),
)
LABEL_SUFFIXES = (".xml", ".json", ".csv", ".txt", ".tfrecord")


def refuse_unsupported(files: Iterable[str]) -> None:
    """Raise an error for a file in one of these formats. A few files of each folder are checked."""
    groups = group_by(files, lambda file: (folder_of(file), suffix_of(file)))
    for file in (file for group in groups.values() for file in group[:5]):
        start = peek(file, 1 << 16)
        for suffix, patterns, name, fix in _FORMATS:
            if suffix == suffix_of(file) and all(re.search(each, start) for each in patterns):
                raise UserError(f"{file} is {name}, which mmuda doesn't read. {fix}")
