"""Draw detections on images."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmuda.datasets.pixels import read_picture

_CAPTION_HEIGHT = 26
_GAP = 4


def draw_detections(
    path: Path,
    detections: Iterable[Mapping[str, Any]],
    colours: Mapping[str, tuple[int, ...]],
    zoom: int = 1,
) -> Image.Image:
    picture = ImageOps.scale(read_picture(path), zoom)
    pen = ImageDraw.Draw(picture)
    # Thicker on a large photo, which will be seen shrunk.
    line = max(2, round(max(picture.size) / 600))
    font = ImageFont.load_default(6 * line)
    for detection in sorted(detections, key=lambda detection: detection["score"]):  # best on top
        x, y, width, height = (zoom * side for side in detection["bbox"])
        colour = tuple(colours[detection["category"]])
        pen.rectangle((x, y, x + max(width, 0), y + max(height, 0)), outline=colour, width=line)
        label = " ".join([*detection["category"].split(), f"{detection['score']:.2f}"])
        across, down = font.getlength(label) + line, 7 * line
        left, top = max(min(x, picture.width - across), 0), max(y - down, 0)
        pen.rectangle((left, top, left + across, top + down), fill=colour)
        pen.text((left + line / 2, top), label, fill="black", font=font)
    return picture


def captioned_rows(rows: Mapping[str, Sequence[Image.Image]]) -> Image.Image:
    """A sheet of pictures of one size, with a caption over each row."""
    first_row = next(iter(rows.values()))
    width, height = first_row[0].width + _GAP, first_row[0].height + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (width * len(first_row) - _GAP, height * len(rows)), "white")
    for row, (caption, pictures) in enumerate(rows.items()):
        ImageDraw.Draw(sheet).text((_GAP, row * height + _GAP), caption, "black", font_size=16)
        for column, picture in enumerate(pictures):
            sheet.paste(picture, (column * width, row * height + _CAPTION_HEIGHT))
    return sheet


def palette(size: int) -> list[tuple[int, ...]]:
    """Bright colours whose hues, a golden angle apart, stay distinct for any number of classes."""
    colours = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 1) for index in range(size))
    return [tuple(round(255 * channel) for channel in colour) for colour in colours]
