"""Parse a table that has a row for each box. Columns are recognised by their names."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mmuda.datasets.discovery.tree import is_image
from mmuda.datasets.formats.fields import coordinate, is_number, is_true, required_name, stated_size
from mmuda.datasets.formats.label_files import MAX_LISTING_BYTES, parsing, peek, read_text
from mmuda.datasets.formats.label_studio import parse_tasks
from mmuda.datasets.formats.listing import Listing
from mmuda.datasets.formats.unsupported import CSV_COLUMNS, refuse_unsupported
from mmuda.datasets.records import Box, ImageLabels
from mmuda.errors import UserError

# The accepted names of each column, best first, in lower case and without punctuation.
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
_MAX_TITLE_ROWS = 20


class Layout(NamedTuple):
    delimiter: str
    first_row: int  # the index of the first row of data
    header: list[str]
    columns: dict[str, int]  # empty for Label Studio's table, whose cells hold JSON


def is_label_table(file: str) -> bool:
    return _layout(file) is not None


def parse_csv(file: Path) -> Listing:
    text = read_text(file, MAX_LISTING_BYTES)
    if (layout := _layout(file)) is None:
        refuse_unsupported([str(file)])
        raise UserError(f"{file} has no row that names the columns of boxes. {CSV_COLUMNS}")
    rows = _rows(file, text, layout)
    if not layout.columns:
        return parse_tasks(file, [_task(file, line, layout.header, row) for line, row in rows])
    images: dict[object, ImageLabels] = {}
    for line, row in rows:
        with parsing(f"{file}, line {line}", "Correct the row, or remove it."):
            cells = {column: row[index] for column, index in layout.columns.items()}
            name, size, subset = cells["file"], stated_size(cells.get), cells.get("subset", "")
            if not name or (sum(map(bool, row)) == 1 and not is_image(name)):  # such as a footnote
                raise ValueError("it names no image")
            new = ImageLabels(str(file), size, image=name, subset=subset)
            labels = images.setdefault((name, size, subset), new)
            # A row with neither a class nor a box lists an image without objects.
            if any(map(cells.get, ("class", "x1", "y1"))):
                labels.boxes.append(_box(cells, decimal_comma=layout.delimiter == ";"))
                labels.places.append(f"line {line}")
    return Listing(file, "csv", list(images.values()), may_hold_corners="x2" not in layout.columns)


def _layout(file: str | Path) -> Layout | None:
    # Without its zero bytes, a UTF-16 table is recognised, and gets an error about its encoding.
    start = peek(file, 1 << 16).replace("\0", "")
    for delimiter in ",;\t":
        for index, row in enumerate(islice(_reader(start, delimiter), _MAX_TITLE_ROWS)):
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
    # If no other columns give the box's extent, `width` and `height` are the box's size.
    if columns.keys().isdisjoint(("x2", "y2", "w", "h")) and {"width", "height"} <= set(header):
        for short, side in (("w", "width"), ("h", "height")):
            columns[short] = header.index(side)
            if columns[side] == columns[short]:
                del columns[side]
    extent = {"x2", "y2"} if "x2" in columns else {"w", "h"}
    return columns if columns.keys() >= {"file", "class", "x1", "y1", *extent} else None


def _is_retinanet(row: list[str]) -> bool:
    if len(row) != len(_RETINANET) or not is_image(row[0].strip()):
        return False
    return all(map(is_number, row[1:5])) or not any(row[1:])


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _rows(file: Path, text: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that isn't blank with its line number, padded to the header's length."""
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
    flags = is_true(cells.get("crowd")), is_true(cells.get("difficult"))
    return Box(required_name(cells["class"]), (x1, y1, x2, y2), *flags)


def _task(file: Path, line: int, header: list[str], row: list[str]) -> dict[str, object]:
    """Convert a row of Label Studio's CSV export to an entry of its JSON-MIN export."""
    with parsing(f"{file}, line {line}", "Export the project again as JSON."):
        cells = (json.loads(cell) if cell.startswith("[{") else cell for cell in row)
        return dict(zip(header, cells, strict=True))
