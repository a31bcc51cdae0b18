"""Decode an image to the pixels that training, evaluation, prediction and drawing all use."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from mmuda.datasets.images.contrast import scale_by_bit_depth, stretch
from mmuda.datasets.images.headers import JPEG_END, Header, UnreadableImage, opened, read_header


def read_pixels(path: str | Path, *, stretch_contrast: bool = True) -> np.ndarray:
    """Return the upright image as (height, width, 3) uint8 in BGR order, without alpha.

    Without `stretch_contrast`, a 16-bit or float image is scaled by its bit depth alone. A missing
    or damaged file raises `UnreadableImage`.
    """
    header = read_header(path)
    pixels = _decode_with_opencv(path, cv2.IMREAD_COLOR) if header.ordinary else None
    if pixels is None or pixels.shape[:2] != (header.height, header.width):
        pixels = _read_unusual(path, header, stretch_contrast)
    if pixels.shape[:2] != (header.height, header.width):
        raise UnreadableImage("its header and its pixels disagree on its size")
    return pixels


def read_picture(path: str | Path) -> Image.Image:
    """`read_pixels` as a Pillow image, in RGB."""
    return Image.fromarray(read_pixels(path)[..., ::-1])


def is_misread_by_mmdet(path: str | Path, stretch_contrast: bool) -> bool:
    """Whether mmdet's own loader gives different pixels, or fails on a 16-bit or float image."""
    ours = read_pixels(path, stretch_contrast=stretch_contrast)
    if (stock := _decode_with_opencv(path, cv2.IMREAD_COLOR)) is None:
        return read_header(path).deep
    # A difference of one grey level comes from rounding.
    return stock.shape != ours.shape or bool(cv2.absdiff(ours, stock).max() > 1)


def _decode_with_opencv(path: str | Path, flags: int) -> np.ndarray | None:
    try:
        # OpenCV refuses a JPEG that lacks its end marker, and ignores an extra one in any format.
        return cv2.imdecode(np.frombuffer(Path(path).read_bytes() + JPEG_END, np.uint8), flags)
    except cv2.error, OSError:
        return None


def _read_unusual(path: str | Path, header: Header, stretch_contrast: bool) -> np.ndarray:
    """Read an image that OpenCV alone would get wrong."""
    orientation = header.orientation
    with opened(path) as image:
        if not isinstance(image, Image.Image):
            values = image.load()[..., 2::-1] if image.bands >= 3 else image.load()[..., :1]
            if stretch_contrast and image.no_data is not None:
                values = np.where(values == image.no_data, np.nan, values)
        elif not header.deep:
            values = np.asarray(image.convert("RGB"))[..., ::-1]
            if image.format == "TIFF":  # Pillow rotates a TIFF as it decodes it.
                orientation = 1
        elif len(image.getbands()) == 1:
            values = np.atleast_3d(np.asarray(image))
        elif (colour := _decode_with_opencv(path, cv2.IMREAD_UNCHANGED)) is not None:
            values = colour[..., :3]  # Pillow would keep only the high byte of 16-bit colour.
        else:
            raise ValueError("OpenCV can't decode it")
        if header.deep and stretch_contrast:
            values = stretch(values)
        elif values.dtype != np.uint8:
            values = scale_by_bit_depth(values)
    picture = Image.fromarray(np.broadcast_to(values, (*values.shape[:2], 3)))
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(picture))
