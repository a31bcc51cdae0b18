"""Write a data set one image at a time, in constant memory."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

import yaml

from mmuda.datasets.discovery.pairing import yolo_label_folder
from mmuda.datasets.records import Record
from mmuda.files import atomic


class AddImage(Protocol):
    def __call__(self, name: Path, record: Record, scores: Sequence[float] = ()) -> None:
        """`name` is relative to the image folder. `scores` is empty, or has a score per box."""


class JsonItems:
    """Writes the items of a JSON list, one on each line. The caller writes the brackets."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.count = 0

    def add(self, item: Any) -> None:
        self.file.write((",\n" if self.count else "\n") + json.dumps(item))
        self.count += 1


@contextmanager
def coco_file(path: Path, classes: Sequence[str], images: Path, about: str) -> Iterator[Any]:
    """Yield a function that adds an image to the COCO file `path`.

    The file's `info.image_root` is the relative path of the folder `images`, for the reader.
    """
    ids = {name: number for number, name in enumerate(classes, 1)}
    root = Path(os.path.relpath(images.resolve(), path.parent.resolve())).as_posix()
    info = json.dumps(dict(description=about, image_root=root))
    categories = json.dumps([dict(id=ids[name], name=name, supercategory="") for name in classes])

    def add(name: Path, record: Record, scores: Sequence[float] = (), facts: Any = ()) -> None:
        """`facts` are extra keys for the image's entry."""
        entry = dict(facts, width=record.width, height=record.height)
        listed.add(dict(id=listed.count + 1, file_name=name.as_posix(), **entry))
        for index, box in enumerate(record.boxes):
            x1, y1, x2, y2 = box.corners
            bbox = [round(side, 6) for side in (x1, y1, x2 - x1, y2 - y1)]
            annotation = dict(
                id=annotations.count + 1,
                image_id=listed.count,
                category_id=ids[box.name],
                bbox=bbox,
                area=round(bbox[2] * bbox[3], 6),
                iscrowd=int(box.crowd),
                segmentation=[],
                **(dict(attributes=dict(difficult=True)) if box.difficult else {}),
                **(dict(score=scores[index]) if scores else {}),
            )
            annotations.add(annotation)

    with (
        atomic(path) as scratch,
        scratch.open("w") as file,
        TemporaryFile("w+", dir=path.parent) as annotation_buffer,
    ):
        listed, annotations = JsonItems(file), JsonItems(annotation_buffer)
        file.write(f'{{"info": {info}, "licenses": [],\n"categories": {categories},\n"images": [')
        yield add
        file.write('\n],\n"annotations": [')
        annotation_buffer.seek(0)
        shutil.copyfileobj(annotation_buffer, file)
        file.write("\n]}\n")


@contextmanager
def coco_folder(folder: Path, classes: Sequence[str], about: str) -> Iterator[AddImage]:
    def add(name: Path, record: Record, scores: Sequence[float] = ()) -> None:
        shutil.copyfile(record.path, _create_parent(folder / "images" / name))
        add_labels(name, record, scores)

    with coco_file(folder / "annotations.json", classes, folder / "images", about) as add_labels:
        yield add


@contextmanager
def yolo_folder(folder: Path, classes: Sequence[str], about: str) -> Iterator[AddImage]:
    """Write Ultralytics' layout, and classes.txt for labelling tools. Scores are not written."""
    numbers = {name: number for number, name in enumerate(classes)}

    def add(name: Path, record: Record, scores: Sequence[float] = ()) -> None:
        label_folder = folder.joinpath(*yolo_label_folder(("images", *name.parent.parts)))
        while (labels := label_folder / f"{name.stem}.txt").exists():
            name = name.with_stem(f"{name.stem}_{name.suffix[1:]}")  # a.jpg and a.png would clash.
        shutil.copyfile(record.path, _create_parent(folder / "images" / name))
        with _create_parent(labels).open("w") as file:
            for box in record.boxes:
                x1, y1, x2, y2 = box.corners
                x, width = (x1 + x2) / 2 / record.width, (x2 - x1) / record.width
                y, height = (y1 + y2) / 2 / record.height, (y2 - y1) / record.height
                print(numbers[box.name], *(f"{v:.8f}" for v in (x, y, width, height)), file=file)

    yield add
    settings = dict(train="images", val="images", names=dict(enumerate(classes)))
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (folder / "data.yaml").write_text(f"# {about}\n{text}", "utf-8")
    lines = "".join(" ".join(name.splitlines()) + "\n" for name in classes)
    (folder / "classes.txt").write_text(lines, "utf-8")


def _create_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
