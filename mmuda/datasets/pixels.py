"""The pixels that training, scoring, prediction and drawing all see."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmuda.datasets.headers import Header, UnreadableImage, opened, read_header

_SENSOR_BITS = (8, 10, 12, 14, 16)
# By EXIF orientation: whether to swap the axes, then the steps along rows and columns.
_UPRIGHT = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def read_pixels(path: str | Path) -> np.ndarray:
    """(height, width, 3) uint8 in BGR order, upright, without alpha; or `UnreadableImage`."""
    header = read_header(path)
    pixels = _decode(path, cv2.IMREAD_COLOR) if header.ordinary else None
    if pixels is None or pixels.shape[:2] != (header.height, header.width):
        pixels = _read_unusual(path, header)
    if pixels.shape[:2] != (header.height, header.width):
        raise UnreadableImage("its header and its pixels disagree on its size")
    return pixels


def read_picture(path: str | Path) -> Image.Image:
    """`read_pixels` as a Pillow image, in RGB."""
    return Image.fromarray(read_pixels(path)[..., ::-1])


def read_differently_by_stock(paths: Iterable[str | Path]) -> Iterator[Path]:
    """The images that mmdet's own loader fails on, or sees otherwise. Unusual ones are decoded."""
    for path in paths:
        try:
            if not read_header(path).ordinary:
                ours, stock = read_pixels(path), _decode(path, cv2.IMREAD_COLOR)
                # One level is only another way of rounding.
                if stock is None or stock.shape != ours.shape or cv2.absdiff(ours, stock).max() > 1:
                    yield Path(path)
        except UnreadableImage:
            continue


def _decode(path: str | Path, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except cv2.error:
        return None


def _read_unusual(path: str | Path, header: Header) -> np.ndarray:
    with opened(path) as image:
        turned = image.format == "TIFF"  # Both libraries turn a TIFF as they decode it.
        if not header.deep:
            pixels = np.asarray(image.convert("RGB"))[..., ::-1]
        elif len(image.getbands()) == 1:
            pixels = np.dstack([_eight_bits(np.asarray(image))] * 3)
        else:  # Pillow keeps only the high byte of deep colour.
            deep = _decode(path, cv2.IMREAD_UNCHANGED)
            if deep is None:
                raise ValueError("OpenCV can't decode it")
            deep = np.atleast_3d(deep)
            pixels = _eight_bits(deep[..., :3] if deep.shape[2] >= 3 else deep[..., [0, 0, 0]])
    swap, down, across = _UPRIGHT[1 if turned else header.orientation]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Files don't say how many bits the sensor had, so take the fewest that hold the values."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if values.max() <= 1:
            values = values * 255 + 0.5
    top = float(values.max())
    span = next((1 << bits for bits in _SENSOR_BITS if top < 1 << bits), top + 1)
    return (values.astype(np.float32) * (256 / span)).clip(0, 255).astype(np.uint8)
