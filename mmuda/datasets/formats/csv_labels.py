"""A table with a row for each box, and columns that are recognised by their names."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES, suffix_of
from mmuda.datasets.formats.foreign import CSV_COLUMNS, refuse_foreign
from mmuda.datasets.formats.label_files import MAX_SET_BYTES, parsing, peek, read_text
from mmuda.datasets.formats.label_studio import parse_tasks
from mmuda.datasets.formats.listing import ListedImage, Listing
from mmuda.datasets.formats.shapes import coordinate, is_number
from mmuda.datasets.records import Box, is_set, required_name, stated_sides
from mmuda.errors import UserError

# Each column's names, in lower case without punctuation. An earlier name is preferred.
_NAMES = {
    "file": "filename imagename imagepath filepath image file path imgname imgpath img imageid",
    "class": "classname labelname categoryname class label category name classid categoryid",
    "x1": "xmin x1 left bboxx x",
    "y1": "ymin y1 top bboxy y",
    "x2": "xmax x2 right",
    "y2": "ymax y2 bottom",
    "w": "bboxwidth boxwidth bboxw w",
    "h": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "subset": "split subset set",
    "crowd": "iscrowd",
    "difficult": "difficult",
}
_RETINANET = ("file", "x1", "y1", "x2", "y2", "class")  # Keras RetinaNet's file has no header.
_TITLE_ROWS = 20


class Layout(NamedTuple):
    delimiter: str
    first_row: int  # of the data
    header: list[str]
    columns: dict[str, int]  # empty for Label Studio's table, whose cells hold JSON


def is_label_table(file: str) -> bool:
    return _layout(file) is not None


def parse_csv(file: Path) -> Listing:
    text = read_text(file, MAX_SET_BYTES)
    if (layout := _layout(file)) is None:
        refuse_foreign([str(file)])
        raise UserError(f"{file} has no row that names the columns of boxes. {CSV_COLUMNS}")
    rows = _rows(file, text, layout)
    if not layout.columns:
        return parse_tasks(file, [_task(file, line, layout.header, row) for line, row in rows])
    images: dict[tuple[object, ...], ListedImage] = {}
    for line, row in rows:
        with parsing(f"{file}, line {line}", "Correct the row, or remove it."):
            cells = {column: row[index] for column, index in layout.columns.items()}
            is_alone = sum(map(bool, row)) == 1  # as a remark below the table is
            if not cells["file"] or (is_alone and suffix_of(cells["file"]) not in IMAGE_SUFFIXES):
                raise ValueError("it names no image")
            key = (cells["file"], stated_sides(cells.get), cells.get("subset", ""))
            image = images.setdefault(key, ListedImage(*key))
            # A row with neither a class nor a box lists an image without objects.
            if any(map(cells.get, ("class", "x1", "y1"))):
                image.add(_box(cells, decimal_comma=layout.delimiter == ";"), line)
    sized = "x2" not in layout.columns
    return Listing(file, "csv", "line {}", list(images.values()), may_hold_corners=sized)


def _layout(file: str | Path) -> Layout | None:
    start = peek(file, 1 << 16).replace("\0", "")  # So that UTF-16 is recognised, and refused.
    for delimiter in ",;\t":
        for index, row in enumerate(islice(_reader(start, delimiter), _TITLE_ROWS)):
            if columns := _named_columns(row):
                return Layout(delimiter, index + 1, row, columns)
            if "annotation_id" in row and "original_width" in start:
                return Layout(delimiter, index + 1, row, {})
            if index == 0 and _is_retinanet(row):
                return Layout(delimiter, 0, row, {key: at for at, key in enumerate(_RETINANET)})
    return None


def _named_columns(row: list[str]) -> dict[str, int] | None:
    header = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in row]
    columns = {
        key: header.index(present[0])
        for key, names in _NAMES.items()
        if (present := [name for name in names.split() if name in header])
    }
    if columns.keys().isdisjoint(("x2", "y2", "w", "h")) and {"width", "height"} <= set(header):
        for short, side in (("w", "width"), ("h", "height")):  # Then they are the box's.
            columns[short] = header.index(side)
            if columns[side] == columns[short]:
                del columns[side]
    far_sides = {"x2", "y2"} if "x2" in columns else {"w", "h"}
    return columns if columns.keys() >= {"file", "class", "x1", "y1", *far_sides} else None


def _is_retinanet(row: list[str]) -> bool:
    if len(row) != len(_RETINANET) or suffix_of(row[0].strip()) not in IMAGE_SUFFIXES:
        return False
    return all(map(is_number, row[1:5])) or not any(row[1:])


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _rows(file: Path, text: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't blank, with their line numbers, each as long as the header."""
    reader, count = _reader(text, layout.delimiter), len(layout.header)
    try:
        for row in islice(reader, layout.first_row, None):
            cells = [cell.strip() for cell in row]
            if any(cells[count:]):
                raise csv.Error("it has more cells than the first row")
            if any(cells):
                yield reader.line_num, (cells + [""] * count)[:count]
    except csv.Error as error:
        raise UserError(
            f"{file}, line {reader.line_num}: {error}. Check its quotes and separators."
        ) from None


def _box(cells: dict[str, str], *, decimal_comma: bool) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [coordinate(cells[k].replace(",", ".") if decimal_comma else cells[k]) for k in keys]

    if "x2" in cells:
        x1, y1, x2, y2 = numbers("x1", "y1", "x2", "y2")
    else:
        x1, y1, width, height = numbers("x1", "y1", "w", "h")
        x2, y2 = x1 + width, y1 + height
    flags = is_set(cells.get("crowd")), is_set(cells.get("difficult"))
    return Box(required_name(cells["class"]), (x1, y1, x2, y2), *flags)


def _task(file: Path, line: int, header: list[str], row: list[str]) -> dict[str, object]:
    """A row of Label Studio's CSV is an entry of its JSON-MIN."""
    with parsing(f"{file}, line {line}", "Export the project again as JSON."):
        cells = (json.loads(cell) if cell.startswith("[{") else cell for cell in row)
        return dict(zip(header, cells, strict=True))
