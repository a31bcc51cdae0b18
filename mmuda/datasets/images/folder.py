"""A folder of images with no labels."""

import os
import shlex
from pathlib import Path

from PIL import Image

from mmuda.datasets.cache import cached_in_run
from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES, suffix_of, walk_files
from mmuda.datasets.images.derived_images import find_derived
from mmuda.datasets.images.headers import read_headers
from mmuda.datasets.records import Collection, Record
from mmuda.errors import UserError, some_of

_VIDEO = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".flv")
_UNREAD = (".gif", ".jp2", ".jxl", ".dng", ".dcm", ".pgm", ".ppm")
OTHER_MEDIA = _VIDEO + _UNREAD


@cached_in_run
def read_image_folder(folder: Path) -> Collection:
    """Every image in a folder and below it. No other file is opened, so no label can leak in."""
    data = Collection(folder, [])
    paths = find_images(folder, data.problems, data.notes)
    for index, header in read_headers(paths, data.problems):
        data.records.append(Record(Path(paths[index]), header.width, header.height))
    data.check_not_empty()
    return data


def find_images(folder: Path, problems: list[str], notes: list[str]) -> list[str]:
    """In order. Videos and the like are added to `problems`; masks and previews to `notes`."""
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {cause}. Give a folder of images.{media_advice([str(folder)])}")
    images, others = [], []
    for path in walk_files(folder):
        if (suffix := suffix_of(path)) in IMAGE_SUFFIXES:
            images.append(path)
        elif suffix in OTHER_MEDIA:
            others.append(path)
    if not images:
        raise UserError(
            f"{folder} holds no images. Give a folder with {', '.join(IMAGE_SUFFIXES)} files."
            + media_advice(others)
        )
    problems += describe_other_media(others)
    if derived := find_derived(str(folder), images):
        places = sorted({os.path.dirname(path) for path in derived})
        notes.append(
            f"passed over {len(derived)} masks, previews or thumbnails of other images, such as "
            f"{os.path.basename(min(derived))}, in {some_of(places)}. To use them, give a folder "
            "that holds only them"
        )
    return [path for path in images if path not in derived]


def describe_other_media(paths: list[str]) -> list[str]:
    """Count and name the videos and the kinds of image that aren't read, with the way forward."""
    lines = []
    if videos := [path for path in paths if suffix_of(path) in _VIDEO]:
        video = os.path.abspath(videos[0])
        frames = os.path.splitext(video)[0].replace("%", "%%") + "_%06d.jpg"
        lines.append(
            f"{_counted(videos, 'video')}: only images are read. To take a frame each second:\n"
            f"    ffmpeg -i {shlex.quote(video)} -vf fps=1 -q:v 2 {shlex.quote(frames)}"
        )
    if unread := [path for path in paths if suffix_of(path) in _UNREAD]:
        lines.append(f"{_counted(unread, 'image')}: that type isn't read. Convert to JPEG or PNG.")
    return lines


def media_advice(paths: list[str]) -> str:
    """`describe_other_media` as the last lines of an error."""
    return "".join(f"\n{line}" for line in describe_other_media(paths))


def stated_size(path: Path) -> tuple[int, int]:
    """From the header alone: for published data sets, which are large and have no EXIF."""
    try:
        with Image.open(path) as image:
            return image.size
    except OSError as error:
        raise UserError(f"{path} is not a readable image. Unpack it again.") from error


def _counted(paths: list[str], noun: str) -> str:
    return f"{len(paths)} {noun}{'s' * (len(paths) > 1)} ({some_of(paths)})"
