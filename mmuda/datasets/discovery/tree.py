"""List a folder's files. Paths are plain strings, since pathlib is too slow for 100,000 of them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    *(".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)
IMAGE_FOLDERS = ("images", "JPEGImages", "image_2", "image", "imgs", "img", "data")
LABEL_FOLDERS = ("labels", "Annotations", "annotations", "label_2", "label", "xmls", "xml", "ann")
# These names tell what kind of file a folder holds, but not which part of the data set it is.
GENERIC_FOLDERS = {name.lower() for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS)}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
# Ultralytics' predictions and mmengine's logs would be mistaken for labels.
_TOOL_OUTPUT = re.compile(r"/(runs/(detect|segment|obb|pose)|vis_data)/")


class FileTree:
    """The absolute paths of the files below `root`, and below any folder that is added later."""

    def __init__(self, root: str | Path) -> None:
        self.root = os.path.abspath(root)
        self.images: list[str] = []
        self.others: defaultdict[str, list[str]] = defaultdict(list)  # by suffix
        self._visited: set[str] = set()
        self.add(self.root)

    def add(self, folder: str) -> None:
        for path in walk_files(folder, self._visited):
            if not _TOOL_OUTPUT.search(path, len(folder)):
                suffix = suffix_of(path)
                (self.images if suffix in IMAGE_SUFFIXES else self.others[suffix]).append(path)

    def add_nearby_images(self) -> None:
        """If the root holds only labels, add the nearest folder of images."""
        above = [str(up / name) for up in Path(self.root).parents[:2] for name in IMAGE_FOLDERS[:2]]
        for folder in (*_parallel_folders(self.root, IMAGE_FOLDERS), *filter(os.path.isdir, above)):
            if not self.images:
                self.add(folder)

    def add_parallel_labels(self, folder: str) -> bool:
        """Add the label folder that is parallel to an image folder. Return whether there is one."""
        if found := _parallel_folders(folder, LABEL_FOLDERS):
            self.add(found[0])
        return bool(found)

    def image_keys(self) -> set[str]:
        return set(map(image_key, self.images))

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self.others.get(suffix, ())]

    def parts_below_root(self, path: str) -> tuple[str, ...]:
        """Folder names above the root say nothing about the data set, so leave them out."""
        return Path(path).relative_to(self.root).parts if is_within(path, self.root) else ()


def walk_files(folder: str | Path, visited: set[str]) -> Iterator[str]:
    """Yield the files in sorted order, following symbolic links and skipping hidden files."""
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        # Unlike entry.is_dir, os.path.isdir doesn't raise an error for a link to itself.
        if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
            yield entry.path
        elif not is_within(real, os.path.realpath(entry)):  # A link to a parent would loop.
            yield from walk_files(entry.path, visited)


def _parallel_folders(folder: str, names: tuple[str, ...]) -> list[str]:
    """Swap a generic folder name for each of `names`: images/train leads to labels/train."""
    parts = Path(folder).parts
    generic = [at for at in range(len(parts))[-3:] if parts[at].lower() in GENERIC_FOLDERS]
    swapped = (
        os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in generic[-1:] for name in names
    )
    return [other for other in swapped if other != folder and os.path.isdir(other)]


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def suffix_of(path: str) -> str:
    return path[path.rfind(".") :].lower() if "." in path.rpartition(os.sep)[2] else ""


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def stem_of(path: str) -> str:
    """The file's name without an image suffix. Other dots belong to the name, as in `a.rf.1`."""
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] if is_image(name) else name


def normalise(name: str) -> str:
    """Make names comparable: Windows ignores letter case, and macOS decomposes accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).lower()


def image_key(path: str) -> str:
    """The key by which images and labels are matched: `a` for x/A.jpg."""
    return normalise(stem_of(path))


def label_key(path: str) -> str:
    """The key of the image that a label file is named after: `a` for a.txt and for a.jpg.txt."""
    return image_key(path.rpartition(".")[0])


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
