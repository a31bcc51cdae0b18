"""A listing is one file with the labels of many images: COCO, CVAT, Label Studio or CSV."""

from dataclasses import dataclass, field
from pathlib import Path

from mmuda.datasets.discovery.image_index import find_listed_images
from mmuda.datasets.discovery.splits import choose_split, split_within
from mmuda.datasets.discovery.tree import FileTree
from mmuda.datasets.records import Collection, ImageLabels, NoImages, Record
from mmuda.datasets.validation import read_records
from mmuda.errors import UserError


@dataclass
class Listing:
    file: Path
    format: str
    images: list[ImageLabels] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # those that the file declares
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    image_root: str | None = None  # the image folder, if the file states it
    may_hold_corners: bool = False  # Converters may write x2 and y2 as the width and height.


def read_listing(
    listing: Listing, tree: FileTree | None = None, wanted: str | None = None
) -> Collection:
    """Find the images of the split `wanted`, or of all splits, and check their labels.

    Images that are not in one of the usual folders are looked for in `tree`.
    """
    file, entries = listing.file, listing.images
    if not entries:
        raise NoImages(f"{file} lists no images with labels. Export the data set again.")
    data = Collection(file, [], format=listing.format, problems=listing.problems)
    data.notes = listing.notes
    split_of = {subset: split_within(subset) for subset in {entry.subset for entry in entries}}
    if wanted and any(split_of.values()):
        chosen, data.protocol = choose_split(file, split_of.values(), wanted)
        entries = [entry for entry in entries if split_of[entry.subset] == chosen]

    paths = find_listed_images(file, [entry.image for entry in entries], listing.image_root, tree)
    records = read_records(data, paths, entries.__getitem__, decode=wanted == "val")
    by_path: dict[str, Record] = {}
    for index, record in records.items():
        if first := by_path.get(path := paths[index]):
            data.notes.append(f"{file} lists {path} again; it is read once, with all its boxes")
            record = record._replace(boxes=tuple(dict.fromkeys(first.boxes + record.boxes)))
        by_path[path] = record
        if wanted is None and (split := split_of[entries[index].subset]):
            data.splits.setdefault(split, []).append(record.path)
    data.records = list(by_path.values())
    data.check_not_empty()
    data.set_classes(listing.classes)
    if listing.may_hold_corners and _fit_only_as_corners(data.records):
        raise corners_error(file, "many stick out of their images, and as corners they would fit")
    return data


def corners_error(file: Path, evidence: str) -> UserError:
    return UserError(
        f"{file}: its boxes seem to be corners, [x1, y1, x2, y2], since {evidence}. Write them as "
        "[x, y, width, height], within the image."
    )


def _fit_only_as_corners(records: list[Record]) -> bool:
    """Whether many boxes stick out of their images, and nearly all would be valid as corners."""
    count = fitting = outside = 0
    for record in records[:: len(records) // 2000 + 1]:
        right, bottom = 1.02 * record.width + 1, 1.02 * record.height + 1
        for box in record.boxes:
            x1, y1, x2, y2 = box.corners
            count += 1
            fitting += x1 <= x2 - x1 <= right and y1 <= y2 - y1 <= bottom
            outside += x2 > right or y2 > bottom
    return fitting >= 0.9 * count and outside >= max(2, 0.2 * count)
