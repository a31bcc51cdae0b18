"""Label Studio's JSON and JSON-MIN exports. Their coordinates are percentages of the image."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from mmuda.datasets.discovery.listed_images import as_path
from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES, suffix_of
from mmuda.datasets.formats.label_files import parsing, read_json
from mmuda.datasets.formats.listing import ListedImage, Listing
from mmuda.datasets.formats.shapes import coordinate, ellipse_box, polygon_box, rotated_box
from mmuda.datasets.records import Box, Corners, is_set, required_name, stated_sides

_FIX = "Export the project again as JSON."
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_WITHOUT_BOX = ("keypointlabels", "brushlabels", "bitmasklabels", "vectorlabels")
Region = dict[str, Any]


def parse_label_studio(file: Path) -> Listing:
    return parse_tasks(file, read_json(file))


def parse_tasks(file: Path, tasks: list[Any]) -> Listing:
    listing = Listing(file, "label-studio", "task {}", relative=True)
    annotations: defaultdict[str, list[tuple[object, Any]]] = defaultdict(list)  # by image
    for number, task in enumerate(tasks, 1):
        with parsing(f"{file}, entry {number}", _FIX):
            name, submitted = _split_task(task)
            annotations[name] += [(task.get("id", number), each) for each in submitted]
    for name, candidates in annotations.items():
        if not candidates:
            listing.problems.append(f"{file}: {name} has not been labelled")
            continue
        place, annotation = max(reversed(candidates), key=lambda pair: _precedence(pair[1]))
        with parsing(f"{file}, task {place}", _FIX):
            listing.images.append(_image(listing, name, place, _regions(annotation)))
    if several := sum(len(candidates) > 1 for candidates in annotations.values()):
        listing.notes.append(
            f"{several} images have several annotations; the ground truth, or else the latest, "
            "is read"
        )
    return listing


def _split_task(task: dict[str, Any]) -> tuple[str, list[Any]]:
    """A task's image, and its annotations that weren't skipped."""
    if "data" not in task and "annotations" not in task:
        return _image_name(task), [task]  # JSON-MIN has an entry for each annotation.
    annotations = task.get("annotations", task.get("completions", []))
    return _image_name(task["data"]), [a for a in annotations if not is_set(a.get("was_cancelled"))]


def _image_name(data: dict[str, Any]) -> str:
    """The project's author chooses the field's name."""
    if isinstance(name := data.get("image"), str):
        return name.strip()
    texts = {value.strip() for value in data.values() if isinstance(value, str)}
    images = [text for text in texts if suffix_of(as_path(text)) in IMAGE_SUFFIXES]
    if len(images) != 1:
        raise ValueError("no single field of its data names an image")
    return images[0]


def _precedence(annotation: dict[str, Any]) -> tuple[bool, str]:
    return is_set(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")


def _regions(annotation: dict[str, Any]) -> list[Region]:
    if "result" not in annotation:
        lists = (value for value in annotation.values() if isinstance(value, list))
        return [region for regions in lists for region in regions if isinstance(region, dict)]
    # A shape and its label may be two results, with the same id and position.
    regions: dict[object, Region] = {}
    for index, result in enumerate(annotation["result"]):
        if result.get("type") != "relation":
            value = result["value"]
            key = (result.get("id", index), value.get("x"), value.get("y"))
            regions[key] = regions.get(key, {}) | result | value
    return list(regions.values())


def _image(listing: Listing, name: str, place: object, regions: list[Region]) -> ListedImage:
    image = ListedImage(name, next(filter(all, map(_stated_size, regions)), (100, 100)))
    where = f"{listing.file}, task {place}"
    for region in regions:
        labels: Any = next(filter(None, map(region.get, _LABEL_KEYS)), [])
        if kind := next((key for key in _WITHOUT_BOX if key in region), None):
            listing.problems.append(f"{where}: {kind}, which give no box")
        elif labels:
            corners = _corners(region, image.size[0] / 100, image.size[1] / 100)
            for label in labels if isinstance(labels, list) else [labels]:
                image.add(Box(required_name(label), corners), place)
        elif region.keys() & {"x", "points"}:
            listing.problems.append(f"{where}: a shape with no label")
    return image


def _stated_size(region: Region) -> tuple[int, int]:
    return stated_sides(lambda side: region.get(f"original_{side}"))


def _corners(region: Region, across: float, down: float) -> Corners:
    """`across` and `down` are pixels per percent. Shapes are rotated in pixels."""

    def pixels(horizontal: Any, vertical: Any) -> tuple[float, float]:
        return coordinate(horizontal) * across, coordinate(vertical) * down

    if "points" in region:
        return polygon_box(pixels(x, y) for x, y in region["points"])
    (x, y), degrees = pixels(region["x"], region["y"]), coordinate(region.get("rotation", 0))
    if "radiusX" in region:
        return ellipse_box(x, y, *pixels(region["radiusX"], region["radiusY"]), degrees)
    width, height = pixels(region["width"], region["height"])
    return rotated_box((x, y, x + width, y + height), degrees, pivot=(x, y))
