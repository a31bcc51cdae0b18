"""Read a folder of unlabelled images."""

import os
import shlex
from pathlib import Path

from mmuda.datasets.cache import cached_in_run
from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES, is_image, suffix_of, walk_files
from mmuda.datasets.images.derived_images import find_derived
from mmuda.datasets.images.headers import read_headers
from mmuda.datasets.records import Collection, Record
from mmuda.errors import UserError, some_of

_VIDEO = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".flv")
_UNSUPPORTED_IMAGES = (".gif", ".jp2", ".jxl", ".dng", ".dcm", ".pgm", ".ppm")
OTHER_MEDIA = _VIDEO + _UNSUPPORTED_IMAGES


@cached_in_run
def read_image_folder(folder: Path) -> Collection:
    """Read every image in and below a folder. No other file is opened, so no label can leak in."""
    data = Collection(folder, [])
    paths = find_images(folder, data.problems, data.notes)
    for index, header in read_headers(paths, data.problems):
        data.records.append(Record(Path(paths[index]), header.width, header.height))
    data.check_not_empty()
    return data


def find_images(folder: Path, problems: list[str], notes: list[str]) -> list[str]:
    """List the images. Report skipped videos in `problems`, and masks and previews in `notes`."""
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {cause}. Give a folder of images.{media_advice([str(folder)])}")
    files = list(walk_files(folder, set()))
    images = list(filter(is_image, files))
    if not images:
        raise UserError(
            f"{folder} holds no images. Give a folder with {', '.join(IMAGE_SUFFIXES)} files."
            + media_advice(files)
        )
    problems += describe_media(files)
    if derived := find_derived(str(folder), images):
        folders = sorted({os.path.dirname(path) for path in derived})
        notes.append(
            f"passed over {len(derived)} masks, previews or thumbnails of other images, such as "
            f"{os.path.basename(min(derived))}, in {some_of(folders)}. To use them, give a folder "
            "that holds only them"
        )
    return [path for path in images if path not in derived]


def describe_media(paths: list[str]) -> list[str]:
    """Name the videos and unsupported images among `paths`, and say how to convert them."""
    lines = []
    if videos := [path for path in paths if suffix_of(path) in _VIDEO]:
        video = os.path.abspath(videos[0])
        frames = os.path.splitext(video)[0].replace("%", "%%") + "_%06d.jpg"
        lines.append(
            f"{_counted(videos, 'video')}: only images are read. To take a frame each second:\n"
            f"    ffmpeg -i {shlex.quote(video)} -vf fps=1 -q:v 2 {shlex.quote(frames)}"
        )
    if others := [path for path in paths if suffix_of(path) in _UNSUPPORTED_IMAGES]:
        lines.append(f"{_counted(others, 'image')}: that type isn't read. Convert to JPEG or PNG.")
    return lines


def media_advice(paths: list[str]) -> str:
    """Format `describe_media` as the last lines of an error message."""
    return "".join(f"\n{line}" for line in describe_media(paths))


def _counted(paths: list[str], noun: str) -> str:
    return f"{len(paths)} {noun}{'s' * (len(paths) > 1)} ({some_of(paths)})"
