"""Label formats that aren't read, and what to export instead."""

import re
from collections import Counter
from collections.abc import Iterable

from mmuda.datasets.discovery.tree import folder_of, suffix_of
from mmuda.datasets.formats.label_files import peek
from mmuda.errors import UserError

CSV_COLUMNS = "Name the columns filename, class, xmin, ymin, xmax and ymax."
_ANY = "Export the labels as COCO, Pascal VOC, YOLO or KITTI."
_UNPACK = "Unpack it, and give the folder."
# A suffix, the patterns that the file's start must all have, what it is, and the way forward.
_KNOWN = (
    (".json", [r"^\s*\{", '"from_name"'], "one Label Studio task", "Export the project as JSON."),
    (".json", ['"items"|"dm_format_version"', '"categories"'], "Datumaro's JSON", _ANY),
    (
        ".json",
        ['"_cls"|"sample_fields"|"bounding_box"'],
        "FiftyOne's own JSON",
        "Export with dataset_type=fo.types.COCODetectionDataset.",
    ),
    (".json", ['"shape_attributes"|"_via_'], "VIA's own JSON", "In VIA, export as COCO."),
    (".json", ['"coordinates"', '"annotations?"', '"label"'], "Create ML's JSON", _ANY),
    (".json", ['"classTitle"'], "Supervisely's JSON", _ANY),
    (".json", ['"box2d"'], "BDD100K's JSON", _ANY),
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
    (".txt", [r"(?i)\.(jpe?g|png) \d+,\d+,\d+,\d+,\d"], "Keras YOLO's list of boxes", _ANY),
    (".txt", [r"(?m)^([-\d.]+ ){8}[A-Za-z]"], "DOTA's rotated boxes", _ANY),
    (".txt", [r"(?m)^([-\d.]+, ?){4,}[-\d.]+"], "labels with commas between the fields", _ANY),
    (".tfrecord", [], "a TFRecord", _ANY),
    (".zip", [], "an archive inside the data set", "Give the .zip file itself."),
    *((suffix, [], "an archive", _UNPACK) for suffix in (".tar", ".gz", ".tgz", ".7z", ".rar")),
)
LABEL_SUFFIXES = (".xml", ".json", ".csv", ".txt", ".tfrecord")


def refuse_foreign(files: Iterable[str]) -> None:
    """Raise if one of the first files of any folder is in such a format."""
    seen: Counter[tuple[str, str]] = Counter()
    for file in files:
        seen[group := (folder_of(file), suffix_of(file))] += 1
        if seen[group] <= 5:
            start = peek(file, 1 << 16)
            for suffix, patterns, name, fix in _KNOWN:
                if suffix == group[1] and all(re.search(pattern, start) for pattern in patterns):
                    raise UserError(f"{file} is {name}, which mmuda doesn't read. {fix}")
