"""Read an image's size and check its file, if possible without decoding it, which is slow."""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import ExifTags, Image
from pillow_heif import register_heif_opener

lazy from mmuda.datasets.images.tiff import RasterTiff

MAX_PIXELS = 150_000_000
JPEG_END = b"\xff\xd9"
# Pillow recognises these by content. Its other formats stay off, since some run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DECODED_BYTES, _DECODED_FILES = 16 << 20, 1000
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels; cut it into tiles"
Tag = ExifTags.Base

register_heif_opener()


class UnreadableImage(Exception):
    """The message gives the cause, and the caller adds the path."""


class MissingImage(UnreadableImage):
    pass


class Header(NamedTuple):
    """The width and height are those of the upright image, after its EXIF rotation."""

    width: int
    height: int
    orientation: int  # EXIF's code, from 1 to 8
    deep: bool  # more than 8 bits a channel
    ordinary: bool  # OpenCV, and thus mmdet's own loader, decodes it correctly


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image | RasterTiff]:
    """Open an image. Any error raised inside the block becomes an `UnreadableImage`."""
    if not os.path.isfile(path):
        raise MissingImage("missing")
    try:
        # Pillow warns of damaged EXIF data, and of its own lower limit on pixels.
        with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
            file.seek(0)
            image = (is_tiff and RasterTiff.open(file)) or Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except PermissionError:
        raise UnreadableImage("no permission to read it") from None
    except Exception as error:  # Each decoder has its own exception types.
        raise UnreadableImage("not a readable image") from error


def read_header(path: str | Path, *, decode: bool = False) -> Header:
    """Decode the pixels only if the file looks truncated, or if `decode` is set."""
    with opened(path) as image:
        if isinstance(image, Image.Image):
            stored = _stored_header(path, image, decode)
        else:
            if decode or not image.is_complete():
                image.load()
            stored = Header(image.width, image.height, image.orientation, image.deep, False)
    if stored.orientation >= 5:  # These orientations swap the axes.
        return stored._replace(width=stored.height, height=stored.width)
    return stored


def read_headers(
    paths: Iterable[str], problems: list[str], *, decode: bool = False
) -> Iterator[tuple[int, Header]]:
    """Yield the index and header of each readable image, and add the others to `problems`.

    The first files are always decoded, so that a small data set is checked in full.
    """
    decoded_bytes = 0
    for index, path in enumerate(paths):
        within_budget = index < _DECODED_FILES and decoded_bytes < _DECODED_BYTES
        try:
            yield index, read_header(path, decode=decode or within_budget)
            decoded_bytes += os.path.getsize(path) if within_budget else 0
        except UnreadableImage as error:
            problems.append(f"{path}: {error}")


def _stored_header(path: str | Path, image: Any, decode: bool) -> Header:
    """The header of a Pillow image, with its size before any rotation."""
    kind = "JPEG" if image.format == "MPO" else image.format
    deep = kind == "PNG" and ";16" in image.tile[0].args  # The mode of 16-bit colour is just "RGB".
    width, height = image.size
    if kind == "TIFF":  # Pillow has already rotated a TIFF's size.
        width, height = image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]
    orientation = _orientation(image)
    # Decoding proves nothing about a complete JPEG, since its decoder tolerates damaged data.
    if (decode and kind != "JPEG") or not _is_complete(image, kind):
        try:
            image.draft("L", (1, 1))
            image.load()
        except OSError:
            if kind != "JPEG" or not _lacks_only_its_end_marker(Path(path).read_bytes()):
                raise
        if kind == "PNG":  # A PNG may store its EXIF data after the pixels.
            orientation = _orientation(image)
    ordinary = kind == "JPEG" or (kind in ("PNG", "BMP", "WEBP") and not deep and orientation == 1)
    return Header(width, height, orientation, deep, ordinary)


def _lacks_only_its_end_marker(jpeg: bytes) -> bool:
    """If no image data is missing, padding before the end marker can't change the pixels."""
    paddings = (b"", b"\x5a" * 256, b"\xc3" * 256)
    files = (io.BytesIO(jpeg.rstrip(b"\xff") + padding + JPEG_END) for padding in paddings)
    first, *others = (Image.open(file, formats=["JPEG"]).tobytes() for file in files)
    return all(other == first for other in others)


def _orientation(image: Any) -> int:
    """Avoid Pillow's `getexif`: it decodes a PNG, and it obeys XMP data, which viewers ignore."""
    tags = image.tag_v2 if image.format == "TIFF" else Image.Exif()
    if image.format != "TIFF" and "exif" in image.info:
        try:
            tags.load(image.info["exif"])
        except Exception:  # Viewers don't rotate an image whose EXIF data is damaged.
            return 1
    return int(value) if (value := tags.get(Tag.Orientation, 1)) in range(1, 9) else 1


def _is_complete(image: Any, kind: str) -> bool:
    """Whether the file ends as its format requires. An interrupted copy doesn't."""
    size = image.fp.seek(0, os.SEEK_END)
    image.fp.seek(max(size - 4096, 0))
    tail: bytes = image.fp.read()
    match kind:
        case "JPEG":
            return tail.rstrip(b"\0\r\n").endswith(JPEG_END)
        case "PNG":
            return tail[-8:-4] == b"IEND" and b"eXIf" not in tail
        case "TIFF":
            tags = image.tag_v2
            starts = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets)
            lengths = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts)
            return bool(starts and lengths and starts[-1] + lengths[-1] <= size)
        case "BMP":
            codec, _, start, (_, stride, *_) = image.tile[0]
            return bool(codec == "raw" and start + stride * image.height <= size)
        case "AVIF" | "HEIF":
            return _chunks_fill_file(image.fp, size)
    return kind == "WEBP"  # Pillow checks a WebP's length when it opens the file.


def _chunks_fill_file(file: IO[bytes], size: int) -> bool:
    """An AVIF or HEIF file is a sequence of chunks, each of which starts with its length."""
    start = 0
    while start + 16 <= size:
        file.seek(start)
        length, _, long_length = struct.unpack(">I4sQ", file.read(16))
        length = long_length if length == 1 else length
        if length < 8:
            return False
        start += length
    return start == size
