"""Where `predict` writes, and the rule that it overwrites nothing but its own results."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from mmuda.datasets.formats.label_files import peek
from mmuda.datasets.images.headers import read_header
from mmuda.datasets.records import Box, Record
from mmuda.datasets.writers import AddImage, JsonItems, coco_file, coco_folder, yolo_folder
from mmuda.errors import UserError
from mmuda.files import atomic, atomic_folder
from mmuda.inference.drawing import draw_detections, palette

Detection = dict[str, Any]
Output = Callable[[Path, list[Detection]], None]
_DRAWN_MARK = ".drawn-by-mmuda"


def check_outputs(images: Path, out: Path | None, draw: Path | None, format: str) -> None:
    if format not in ("list", "coco", "yolo"):
        raise UserError(f"There is no format '{format}'. Choose among list, coco and yolo.")
    if out is not None:
        if format == "list":
            _check_replaceable(out)
        elif format == "yolo" and out.suffix.lower() == ".json":
            raise UserError(f"--out {out}: a YOLO data set is a folder. Give a new folder's name.")
        elif out.exists() and not _is_empty_folder(out):
            raise UserError(f"{out} exists, and may hold corrected labels. Choose another --out.")
        elif not _is_file(out, format):
            _check_outside(out, "--out", images)
    if draw is not None:
        _check_outside(draw, "--draw", images)
        if draw.exists() and not (_is_empty_folder(draw) or (draw / _DRAWN_MARK).exists()):
            raise UserError(f"{draw} holds files that could be lost. Give --draw a new folder.")
        if images.resolve().is_relative_to(draw.resolve()):
            raise UserError(f"{images} is inside --draw {draw}. Give --draw a new folder.")
        if out is not None and draw.resolve().is_relative_to(out.resolve()):
            raise UserError(f"--draw {draw} is, or is inside, --out {out}. Put it elsewhere.")


def open_outputs(
    stack: ExitStack,
    classes: Sequence[str],
    images: Path,
    out: Path | None,
    draw: Path | None,
    format: str,
    shown_score: float,
) -> list[Output]:
    """Each takes an image's name within `images`, and its detections."""
    outputs: list[Output] = []
    if out is not None and format == "list":
        file = stack.enter_context(stack.enter_context(atomic(out)).open("w"))
        file.write("[")
        stack.callback(file.write, "\n]\n")
        outputs.append(partial(_list, JsonItems(file)))
    elif out is not None:
        about = f"Model-labelled by mmuda at scores from {shown_score}. Correct it before use."
        if _is_file(out, format):
            writer = coco_file(out, classes, images, about)
        else:
            folder = stack.enter_context(atomic_folder(out))
            writer = (coco_folder if format == "coco" else yolo_folder)(folder, classes, about)
        outputs.append(partial(_label, stack.enter_context(writer), images))
    if draw is not None:
        draw.mkdir(parents=True, exist_ok=True)
        (draw / _DRAWN_MARK).touch()
        colours = dict(zip(classes, palette(len(classes)), strict=True))
        outputs.append(partial(_draw, images, draw, colours, shown_score))
    return outputs


def _list(items: JsonItems, name: Path, detections: list[Detection]) -> None:
    for detection in detections:
        items.add(detection)


def _label(add: AddImage, images: Path, name: Path, detections: list[Detection]) -> None:
    boxes, scores = [], []
    for detection in detections:
        x, y, width, height = detection["bbox"]
        if width > 0 and height > 0:
            boxes.append(Box(detection["category"], (x, y, x + width, y + height)))
            scores.append(detection["score"])
    header = read_header(images / name)
    add(name, Record(images / name, header.width, header.height, tuple(boxes)), scores)


def _draw(
    images: Path,
    folder: Path,
    colours: dict[str, tuple[int, ...]],
    shown_score: float,
    name: Path,
    detections: list[Detection],
) -> None:
    if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{(folder / name).parent} is a link out of {folder}. Remove the link.")
    shown = [detection for detection in detections if detection["score"] >= shown_score]
    picture = draw_detections(images / name, shown, colours)
    with atomic(folder / name) as scratch:
        picture.save(scratch, Image.registered_extensions()[name.suffix.lower()])


def _is_file(out: Path, format: str) -> bool:
    return format == "coco" and out.suffix.lower() == ".json"


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _check_outside(folder: Path, option: str, images: Path) -> None:
    if folder.resolve().is_relative_to(images.resolve()):
        raise UserError(
            f"{option} {folder} is inside {images}, where its pictures would be taken for your "
            "images. Put it elsewhere."
        )


def _check_replaceable(path: Path) -> None:
    """Earlier predictions may be replaced. Anything else, such as labels, may not."""
    if not path.exists():
        return
    # The first entry tells, and the whole list might not fit in memory.
    start = peek(path, 1 << 16).strip()
    if path.is_file() and "".join(start.split()) in ("", "[]"):
        return
    try:
        first, _ = json.JSONDecoder().raw_decode(start[1:].lstrip())
    except ValueError, RecursionError:
        first = None
    keys = {"file_name", "category", "bbox", "score"}
    if not (start.startswith("[") and isinstance(first, dict) and first.keys() == keys):
        raise UserError(f"{path} exists and is not a file of predictions. Choose another --out.")
