"""Parse Label Studio's JSON and JSON-MIN exports, whose coordinates are in percent."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from mmuda.datasets.discovery.image_index import path_from_url
from mmuda.datasets.discovery.tree import is_image
from mmuda.datasets.formats.fields import coordinate, is_true, required_name, stated_size
from mmuda.datasets.formats.label_files import parsing, peek, read_json
from mmuda.datasets.formats.listing import Listing
from mmuda.datasets.formats.shapes import ellipse_box, polygon_box, rotated_box
from mmuda.datasets.records import Box, Corners, ImageLabels

_FIX = "Export the project again as JSON."
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_WITHOUT_BOX = ("keypointlabels", "brushlabels", "bitmasklabels", "vectorlabels")
_TYPICAL_KEYS = re.compile(r'"(from_name|completed_by|inner_id|annotator|original_width)"\s*:')
Region = dict[str, Any]


def is_label_studio(file: str) -> bool:
    start = peek(file, 1 << 16)
    return start.lstrip().startswith("[") and bool(_TYPICAL_KEYS.search(start))


def parse_label_studio(file: Path) -> Listing:
    return parse_tasks(file, read_json(file))


def parse_tasks(file: Path, tasks: list[Any]) -> Listing:
    listing = Listing(file, "label-studio")
    annotations: defaultdict[str, list[tuple[object, Any]]] = defaultdict(list)  # by image
    for number, task in enumerate(tasks, 1):
        with parsing(f"{file}, entry {number}", _FIX):
            name, submitted = _image_and_annotations(task)
            annotations[name] += [(task.get("id", number), each) for each in submitted]
    for name, candidates in annotations.items():
        if not candidates:
            listing.problems.append(f"{file}: {name} has not been labelled")
            continue
        task_id, annotation = max(reversed(candidates), key=lambda pair: _precedence(pair[1]))
        with parsing(where := f"{file}, task {task_id}", _FIX):
            listing.images.append(_labels(name, _regions(annotation), where, listing.problems))
    if several := sum(len(candidates) > 1 for candidates in annotations.values()):
        listing.notes.append(
            f"{several} images have several annotations; the ground truth, or else the latest, "
            "is read"
        )
    return listing


def _image_and_annotations(task: dict[str, Any]) -> tuple[str, list[Any]]:
    """Return a task's image, and its annotations apart from those that were skipped."""
    if "data" not in task and "annotations" not in task:
        return _image_name(task), [task]  # JSON-MIN has an entry for each annotation.
    annotations = task.get("annotations", task.get("completions", []))
    return _image_name(task["data"]), [
        a for a in annotations if not is_true(a.get("was_cancelled"))
    ]


def _image_name(data: dict[str, Any]) -> str:
    """The field is usually called `image`, but a project may give it any name."""
    if isinstance(name := data.get("image"), str):
        return name.strip()
    texts = {value.strip() for value in data.values() if isinstance(value, str)}
    images = [text for text in texts if is_image(path_from_url(text))]
    if len(images) != 1:
        raise ValueError("no single field of its data names an image")
    return images[0]


def _precedence(annotation: dict[str, Any]) -> tuple[bool, str]:
    return is_true(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")


def _regions(annotation: dict[str, Any]) -> list[Region]:
    if "result" not in annotation:  # JSON-MIN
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


def _labels(name: str, regions: list[Region], where: str, problems: list[str]) -> ImageLabels:
    sizes = (stated_size(region.get, "original_width", "original_height") for region in regions)
    width, height = next(filter(all, sizes), (100, 100))
    boxes = []
    for region in regions:
        labels: Any = next(filter(None, map(region.get, _LABEL_KEYS)), [])
        if kind := next((key for key in _WITHOUT_BOX if key in region), None):
            problems.append(f"{where}: {kind}, which give no box")
        elif labels:
            corners = _corners(region, width / 100, height / 100)
            for label in labels if isinstance(labels, list) else [labels]:
                boxes.append(Box(required_name(label), corners))
        elif region.keys() & {"x", "points"}:
            problems.append(f"{where}: a shape with no label")
    return ImageLabels(where, (width, height), boxes, relative=True, image=name)


def _corners(region: Region, scale_x: float, scale_y: float) -> Corners:
    """Convert percent to pixels first, since a rotation is defined in pixels."""

    def pixels(horizontal: Any, vertical: Any) -> tuple[float, float]:
        return coordinate(horizontal) * scale_x, coordinate(vertical) * scale_y

    if "points" in region:
        return polygon_box(pixels(x, y) for x, y in region["points"])
    (x, y), degrees = pixels(region["x"], region["y"]), coordinate(region.get("rotation", 0))
    if "radiusX" in region:
        return ellipse_box(x, y, *pixels(region["radiusX"], region["radiusY"]), degrees)
    width, height = pixels(region["width"], region["height"])
    return rotated_box((x, y, x + width, y + height), degrees, pivot=(x, y))
