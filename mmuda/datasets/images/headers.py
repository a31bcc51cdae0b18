"""An image's size and soundness, mostly without decoding it: a folder may hold 100,000."""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags, Image
from pillow_heif import register_heif_opener

lazy from mmuda.datasets.images.tiff import TiffBands

MAX_PIXELS = 150_000_000
JPEG_END = b"\xff\xd9"
# Found by content, whatever the extension. Pillow's other formats include some that run programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TAIL = 4096
_DECODED_BYTES, _DECODED_FILES = 16 << 20, 1000
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels; cut it into tiles"
Tag = ExifTags.Base

register_heif_opener()


class UnreadableImage(Exception):
    """The message is the cause, without the path."""


class MissingImage(UnreadableImage):
    pass


class Header(NamedTuple):
    """The size is upright. mmdet's own loader is known to read an `ordinary` image rightly."""

    width: int
    height: int
    orientation: int
    deep: bool  # more than 8 bits a channel
    ordinary: bool


@contextmanager
def opened(path: str | Path) -> Iterator[Any]:
    """A Pillow image or `TiffBands`. Any error while it is open becomes an `UnreadableImage`."""
    if not os.path.isfile(path):
        raise MissingImage("missing")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Damaged EXIF, and Pillow's own limit on pixels.
            with open(path, "rb") as file, _open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except PermissionError:
        raise UnreadableImage("no permission to read it") from None
    except Exception as error:  # Decoders raise all kinds.
        raise UnreadableImage("not a readable image") from error


def read_header(path: str | Path, *, decode: bool = False) -> Header:
    """A file that doesn't end as its format should is decoded, and so is any with `decode`."""
    with opened(path) as image:
        kind = "JPEG" if image.format == "MPO" else image.format
        deep = _is_deep(image)
        width, height = _stored_size(image)
        orientation = _orientation(image)
        # Damage inside a JPEG blots the picture, but doesn't stop its decoder.
        if (decode and kind != "JPEG") or not _ends_well(image, kind):
            try:
                image.draft("L", (1, 1))
                image.load()
            except OSError:
                if kind != "JPEG" or not _lacks_only_its_end_marker(Path(path).read_bytes()):
                    raise
            if kind == "PNG":  # Its EXIF may follow the pixels.
                orientation = _orientation(image)
        ordinary = kind == "JPEG" or (
            kind in ("PNG", "BMP", "WEBP") and not deep and orientation == 1
        )
    if orientation >= 5:
        width, height = height, width
    return Header(width, height, orientation, deep, ordinary)


def read_headers(
    paths: Iterable[str], problems: list[str], *, decode: bool = False
) -> Iterator[tuple[int, Header]]:
    """Each readable image's index and header; the others join `problems`. The first few are
    always decoded too."""
    spent = 0
    for index, path in enumerate(paths):
        cheap = index < _DECODED_FILES and spent < _DECODED_BYTES
        try:
            yield index, read_header(path, decode=decode or cheap)
            spent += os.path.getsize(path) if cheap else 0
        except UnreadableImage as error:
            problems.append(f"{path}: {error}")


def _open(file: BinaryIO) -> Any:
    is_tiff = file.read(4) in _TIFF_STARTS
    file.seek(0)
    return (is_tiff and TiffBands.of(file)) or Image.open(file, formats=_FORMATS)


def _lacks_only_its_end_marker(jpeg: bytes) -> bool:
    """If no data is missing, then bytes put before the end marker can't change the pixels."""
    fillers = (b"", b"\x5a" * 256, b"\xc3" * 256)
    endings = (io.BytesIO(jpeg.rstrip(b"\xff") + filler + JPEG_END) for filler in fillers)
    first, *others = (Image.open(each, formats=["JPEG"]).tobytes() for each in endings)
    return all(other == first for other in others)


def _stored_size(image: Any) -> tuple[int, int]:
    if image.format == "TIFF":  # Only some versions of Pillow have turned `size` already.
        return image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]
    return image.size


def _orientation(image: Any) -> int:
    """From EXIF alone. Pillow's `getexif` would decode a PNG, and obey XMP, which viewers don't."""
    if image.format == "TIFF":
        tags = image.tag_v2
    elif image.format == "BANDS":
        tags = {Tag.Orientation: image.orientation}
    elif "exif" in image.info:
        tags = Image.Exif()
        try:
            tags.load(image.info["exif"])
        except Exception:  # Viewers show such a picture as it is stored.
            return 1
    else:
        return 1
    return int(value) if (value := tags.get(Tag.Orientation)) in range(1, 9) else 1


def _is_deep(image: Any) -> bool:
    """The mode doesn't tell: Pillow calls 16-bit colour "RGB"."""
    if image.format == "BANDS":
        return image.deep
    return image.format == "PNG" and ";16" in image.tile[0][3]


def _ends_well(image: Any, kind: str) -> bool:
    """The common damage is a copy that was cut short."""
    if kind == "WEBP":  # Opening it has checked its length.
        return True
    if kind == "BANDS":
        return image.is_whole
    size, tail = _tail(image.fp)
    if kind == "JPEG":
        return tail.rstrip(b"\0\r\n").endswith(JPEG_END)
    if kind == "PNG":
        return tail[-8:-4] == b"IEND" and b"eXIf" not in tail
    if kind == "TIFF":
        tags = image.tag_v2
        starts = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets)
        lengths = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts)
        return bool(starts and lengths) and starts[-1] + lengths[-1] <= size
    if kind == "BMP":
        _, _, start, (_, stride, *_) = image.tile[0]
        return image.tile[0][0] == "raw" and start + stride * image.height <= size
    return kind in ("AVIF", "HEIF") and _boxes_fit(image.fp, size)


def _boxes_fit(file: BinaryIO, size: int) -> bool:
    """AVIF and HEIF files are a row of boxes, each of which starts with its length."""
    start = 0
    while start + 16 <= size:
        file.seek(start)
        length, _, long_length = struct.unpack(">I4sQ", file.read(16))
        length = long_length if length == 1 else length
        if length < 8:
            return False
        start += length
    return start == size


def _tail(file: BinaryIO) -> tuple[int, bytes]:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL, 0))
    return size, file.read()
