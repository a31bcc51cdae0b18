"""Find image files and check that they can be read."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image

from mmuda.datasets.memory import remembered
from mmuda.datasets.records import Collection, Record
from mmuda.errors import UserError, some_of

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations


@remembered
def read_image_folder(folder: Path) -> Collection:
    """Every image in a folder and below it. No other file is opened, so no label can leak in."""
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {cause}. Give a folder of images.")
    paths = find_files(folder, IMAGE_SUFFIXES)
    if not paths:
        raise UserError(
            f"{folder} holds no images. Give a folder with {', '.join(IMAGE_SUFFIXES)} files."
        )
    sizes = dict(zip(paths, upright_sizes(paths), strict=True))
    records = [Record(path, *size) for path, size in sizes.items() if size]
    if not records:
        raise UserError(f"No image in {folder} can be read: {some_of(paths)}. Copy them again.")
    problems = [f"{path}: not a readable image" for path, size in sizes.items() if not size]
    return Collection(folder, records, problems=problems)


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Sorted, through symbolic links, and without hidden files such as macOS's `._` twins."""
    paths: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += (
            Path(parent, name)
            for name in files
            if name.lower().endswith(suffixes) and not name.startswith(".")
        )
    return sorted(paths)


def upright_sizes(paths: Iterable[Path]) -> list[tuple[int, int] | None]:
    """Width and height after EXIF rotation, as mmdet's loader sees them; None if unreadable."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(_upright_size, paths))


def stated_size(path: Path) -> tuple[int, int]:
    """From the header alone: for published data sets, which are large and have no EXIF."""
    try:
        with Image.open(path) as image:
            return image.size
    except OSError as error:
        raise UserError(f"{path} is not a readable image. Unpack it again.") from error


def _upright_size(path: Path) -> tuple[int, int] | None:
    try:
        return _decoded_size(path, path.stat().st_mtime_ns)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


@cache  # Every stage reads the same files; the time in the key notices a changed one.
def _decoded_size(path: Path, _modified: int) -> tuple[int, int]:
    with Image.open(path) as image:
        width, height = image.size
        # Only decoding finds a truncated file. A draft makes that cheap for JPEG.
        image.draft("L", (1, 1))
        image.load()
        if image.format == "TIFF":  # Pillow has turned it already.
            return image.size
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    return (height, width) if turned else (width, height)
