"""`mmuda convert`: write any readable data set as COCO JSON. It imports no torch."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmuda.datasets.classes import ClassMap
from mmuda.datasets.discovery.archives import is_archive, unpacked
from mmuda.datasets.discovery.format_detection import CONVERTED, is_converted
from mmuda.datasets.discovery.labelled import read_everything
from mmuda.datasets.records import Collection
from mmuda.datasets.writers import coco_file
from mmuda.errors import UserError
from mmuda.files import StrPath

_COPIED_MARK = ".copied-by-mmuda"


def convert(data: StrPath, out: StrPath, *, classes: Sequence[str] | None = None) -> Collection:
    """Write all splits, each image once, and return what was written.

    Images are copied only from a .zip. With `--out x.json`, they go into the folder `x_images`.
    """
    data, out = Path(data), Path(out)
    if out.suffix.lower() != ".json":
        raise UserError(f"--out {out}: give a file whose name ends in .json.")
    if out.exists() and not is_converted(str(out)):
        raise UserError(f"{out} exists and is not an earlier conversion. Choose another --out.")
    read = read_everything(data)
    if out.exists() and read.format == "coco" and _is_input(out, data):
        raise UserError(f"{out} is a part of {data}, which is being read. Choose another --out.")
    if read.format != "images" and not any(record.boxes for record in read.records):
        causes = "".join(f"\n  {problem}" for problem in read.problems[:5])
        raise UserError(f"{data} has no boxes to convert. Export its labels again.{causes}")
    if classes:
        read = ClassMap.parse(classes).apply(read)
    if is_archive(data):
        copies = out.absolute().with_name(f"{out.stem}_images")
        data, read = copies, _with_images_copied(read, unpacked(data), copies)
    folders = {os.path.abspath(record.path.parent) for record in read.records}
    root = os.path.commonpath(folders)
    if data.is_dir() and Path(root).is_relative_to(os.path.abspath(data)):
        root = os.path.abspath(data)
    with coco_file(out, read.classes, Path(root), f"{CONVERTED} from {read.format}") as add:
        for record in read.records:
            add(Path(os.path.abspath(record.path)).relative_to(root), record)
    return read


def _with_images_copied(data: Collection, archive: Path, folder: Path) -> Collection:
    """Copy the images out of the cache, which the user may delete at any time."""
    if folder.exists() and not (folder / _COPIED_MARK).exists():
        raise UserError(f"{folder} exists, and the images would go there. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _COPIED_MARK).touch()
    root = os.path.commonpath([archive, *(record.path.parent for record in data.records)])
    records = []
    for record in data.records:
        copy = folder / record.path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        records.append(record._replace(path=shutil.copyfile(record.path, copy)))
    return replace(data, records=records)


def _is_input(file: Path, data: Path) -> bool:
    """Whether reading `data` reads `file`: it lies in `data`, and no original COCO file does."""
    if not file.resolve().is_relative_to(data.resolve()):
        return False
    return all(is_converted(str(other)) for other in data.rglob("*.json"))
