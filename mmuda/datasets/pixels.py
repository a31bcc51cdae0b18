"""The pixels that training, scoring, prediction and drawing all see."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmuda.datasets.images.contrast import by_bit_depth, stretched
from mmuda.datasets.images.headers import JPEG_END, Header, UnreadableImage, opened, read_header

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


def read_pixels(path: str | Path, *, stretch_contrast: bool = True) -> np.ndarray:
    """(height, width, 3) uint8 in BGR order, upright, without alpha; or `UnreadableImage`.

    Without `stretch_contrast`, a 16-bit or float image is scaled by its bit depth alone.
    """
    header = read_header(path)
    pixels = _decode(path, cv2.IMREAD_COLOR) if header.ordinary else None
    if pixels is None or pixels.shape[:2] != (header.height, header.width):
        pixels = _read_unusual(path, header, stretch_contrast)
    if pixels.shape[:2] != (header.height, header.width):
        raise UnreadableImage("its header and its pixels disagree on its size")
    return pixels


def read_picture(path: str | Path) -> Image.Image:
    """`read_pixels` as a Pillow image, in RGB."""
    return Image.fromarray(read_pixels(path)[..., ::-1])


def is_misread_by_mmdet(path: str | Path, stretch_contrast: bool) -> bool:
    """Whether mmdet's own loader gives other pixels, or fails on a 16-bit or float image."""
    ours = read_pixels(path, stretch_contrast=stretch_contrast)
    if (stock := _decode(path, cv2.IMREAD_COLOR)) is None:
        return read_header(path).deep
    # A difference of one level is only another way of rounding.
    return stock.shape != ours.shape or bool(cv2.absdiff(ours, stock).max() > 1)


def _decode(path: str | Path, flags: int) -> np.ndarray | None:
    try:
        # OpenCV refuses a JPEG that lacks its end marker, and ignores a spare one in any format.
        return cv2.imdecode(np.frombuffer(Path(path).read_bytes() + JPEG_END, np.uint8), flags)
    except cv2.error, OSError:
        return None


def _read_unusual(path: str | Path, header: Header, stretch_contrast: bool) -> np.ndarray:
    with opened(path) as image:
        turned = image.format == "TIFF"  # Pillow turns a TIFF as it decodes it.
        if not header.deep and image.format != "BANDS":
            pixels = np.asarray(image.convert("RGB"))[..., ::-1]
        else:
            pixels = _samples(path, image)
            if stretch_contrast and image.format == "BANDS" and image.no_data is not None:
                pixels = np.where(pixels == image.no_data, np.nan, pixels)
            pixels = (stretched if header.deep and stretch_contrast else by_bit_depth)(pixels)
            pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    swap, down, across = _UPRIGHT[1 if turned else header.orientation]
    return (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across].copy()


def _samples(path: str | Path, image: Any) -> np.ndarray:
    """The first three bands in BGR order or, if there are fewer, the first."""
    if image.format == "BANDS":
        bands = image.load()
        return bands[..., 2::-1] if bands.shape[2] >= 3 else bands[..., :1]
    if len(image.getbands()) == 1:
        return np.atleast_3d(np.asarray(image))
    # Pillow keeps only the high byte of 16-bit colour.
    if (colour := _decode(path, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("OpenCV can't decode it")
    return colour[..., :3]
