"""`mmuda convert`: any readable data set as COCO JSON. It imports no torch."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmuda.datasets.classes import ClassMap
from mmuda.datasets.coco_folder import CONVERTED, is_converted
from mmuda.datasets.labelled import read_everything
from mmuda.datasets.records import Collection
from mmuda.datasets.writers import coco_file
from mmuda.errors import UserError
from mmuda.files import StrPath


def convert(data: StrPath, out: StrPath, *, classes: Sequence[str] | None = None) -> Collection:
    """Write all splits, each image once, and return what was written. No image is copied."""
    data, out = Path(data), Path(out)
    if out.suffix.lower() != ".json":
        raise UserError(f"--out {out}: give a file whose name ends in .json.")
    if out.exists() and not is_converted(str(out)):
        raise UserError(f"{out} exists and is not an earlier conversion. Choose another --out.")
    read = read_everything(data)
    if out.exists() and read.format == "coco" and _is_among(out, data):
        raise UserError(f"{out} is a part of {data}, which is being read. Choose another --out.")
    if classes:
        read = ClassMap.parse(classes).apply(read)
    folders = {os.path.abspath(record.path.parent) for record in read.records}
    root = os.path.commonpath(folders)
    if data.is_dir() and Path(root).is_relative_to(os.path.abspath(data)):
        root = os.path.abspath(data)
    with coco_file(out, read.classes, Path(root), f"{CONVERTED} from {read.format}") as add:
        for record in read.records:
            add(Path(os.path.abspath(record.path)).relative_to(root), record)
    return read


def _is_among(file: Path, data: Path) -> bool:
    """Whether `file` is, or is in, `data`, and no original is there to convert again."""
    if not file.resolve().is_relative_to(data.resolve()):
        return False
    return all(is_converted(str(other)) for other in data.rglob("*.json"))
