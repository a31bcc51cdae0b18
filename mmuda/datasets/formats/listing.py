"""A listing is one file with the labels of many images: COCO, CVAT, Label Studio or CSV.

Each format's parser gives a `Listing`. Finding its images and checking its boxes is done here.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mmuda.datasets.discovery.listed_images import find_listed_images
from mmuda.datasets.discovery.splits import choose_split, split_within
from mmuda.datasets.discovery.tree import Tree
from mmuda.datasets.images.headers import read_headers
from mmuda.datasets.records import Box, Collection, NoImages, Record, StatedSizes
from mmuda.errors import UserError


@dataclass(slots=True)
class ListedImage:
    name: str  # as it is written
    size: tuple[int, int]  # as it is stated, or zeros
    subset: str = ""
    boxes: list[Box] = field(default_factory=list)
    places: list[object] = field(default_factory=list)  # of each box, for `Listing.place`

    def add(self, box: Box, place: object) -> None:
        self.boxes.append(box)
        self.places.append(place)


@dataclass
class Listing:
    file: Path
    format: str
    place: str  # how a message names a box's place in the file, such as "line {}"
    images: list[ListedImage] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # those that the file declares
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    image_root: str | None = None
    relative: bool = False  # Boxes were shares of the stated size, so the image may be resized.
    may_hold_corners: bool = False  # Boxes have a width and height, which converters get wrong.

    def where(self, image: ListedImage, index: int) -> str:
        return f"{self.file}, {self.place.format(image.places[index])}"


def read_listing(
    listing: Listing, tree: Tree | None = None, wanted: str | None = None
) -> Collection:
    """The split `wanted`, or all. Images that aren't in a usual place are looked for in `tree`."""
    file, images = listing.file, listing.images
    if not images:
        raise NoImages(f"{file} lists no images with labels. Export the data set again.")
    data = Collection(file, [], problems=listing.problems, format=listing.format)
    data.notes = listing.notes
    splits = {subset: split_within(subset) for subset in {image.subset for image in images}}
    if wanted and any(splits.values()):
        available = {split or "(unnamed)" for split in splits.values()}
        chosen, data.protocol = choose_split(file, available, wanted)
        images = [image for image in images if splits[image.subset] == chosen]

    paths = find_listed_images(file, [image.name for image in images], listing.image_root, tree)
    sizes, records = StatedSizes(), dict[str, Record]()
    for index, header in read_headers(paths, data.problems, decode=wanted == "val"):
        image, path, size = images[index], paths[index], (header.width, header.height)
        if listing.relative:
            _resize(image, size)
        boxes = data.usable_boxes(image.boxes, partial(listing.where, image), *size)
        record = Record(Path(path), *size, boxes)
        sizes.compare(file, image.size, record)
        if first := records.get(path):  # Each entry may hold a part of its boxes.
            data.notes.append(f"{file} lists {path} again; it is read once, with all its boxes")
            record = record._replace(boxes=tuple(dict.fromkeys(first.boxes + record.boxes)))
        records[path] = record
        if wanted is None and (split := splits[image.subset]):
            data.splits.setdefault(split, []).append(record.path)
    sizes.check()
    data.records = list(records.values())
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


def _resize(image: ListedImage, size: tuple[int, int]) -> None:
    """Swapped sides mean a rotation rather than a resize, and are left for the check of sizes."""
    if image.size not in (size, size[::-1]):
        across, down = size[0] / image.size[0], size[1] / image.size[1]
        for index, box in enumerate(image.boxes):
            x1, y1, x2, y2 = box.corners
            corners = (x1 * across, y1 * down, x2 * across, y2 * down)
            image.boxes[index] = box._replace(corners=corners)
        image.size = size


def _fit_only_as_corners(records: list[Record]) -> bool:
    """Whether nearly every width and height would be a valid right and bottom edge, while a fifth
    of the boxes reach beyond their images."""
    count = fitting = outside = 0
    for record in records[:: len(records) // 2000 + 1]:
        right, bottom = 1.02 * record.width + 1, 1.02 * record.height + 1
        for box in record.boxes:
            x1, y1, x2, y2 = box.corners
            count += 1
            fitting += x1 <= x2 - x1 <= right and y1 <= y2 - y1 <= bottom
            outside += x2 > right or y2 > bottom
    return fitting >= 0.9 * count and outside >= max(2, 0.2 * count)
