from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageOps

_CAPTION_HEIGHT = 26
_GAP = 4


def draw_detections(
    path: Path,
    detections: Iterable[Mapping[str, Any]],
    colours: Mapping[str, tuple[int, ...]],
    zoom: int = 1,
) -> Image.Image:
    with Image.open(path) as stored:
        picture = ImageOps.scale(ImageOps.exif_transpose(stored).convert("RGB"), zoom)
    pen = ImageDraw.Draw(picture)
    for detection in detections:
        x, y, width, height = (zoom * side for side in detection["bbox"])
        colour = colours[detection["category"]]
        pen.rectangle((x, y, x + width, y + height), outline=colour, width=2)
        label = f"{detection['category']} {detection['score']:.2f}"
        pen.text((x, max(y - 14, 0)), label, fill="black", font_size=12)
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
