"""The files of a folder. Paths are plain strings here: pathlib is too slow for 100,000 of them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    *(".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)
IMAGE_FOLDERS = ("images", "JPEGImages", "image_2", "image", "imgs", "img", "data")
LABEL_FOLDERS = ("labels", "Annotations", "annotations", "label_2", "label", "xmls", "xml", "ann")
ROLES = {name.lower() for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS)}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
# Ultralytics leaves its predictions here, laid out just like labels; mmengine its logs.
_BYPRODUCTS = re.compile(r"/(runs/(detect|segment|obb|pose)|vis_data)/")


def walk_files(folder: str | Path, visited: set[str] | None = None) -> Iterator[str]:
    """Sorted, through symbolic links, and without hidden files such as macOS's `._` twins."""
    visited = set() if visited is None else visited
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    with os.scandir(folder) as entries:
        # Unlike the entry's own is_dir, os.path.isdir doesn't raise on a link to itself.
        names = sorted(
            (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            for entry in entries
        )
    prefix = os.path.join(folder, "")
    for name, is_folder in names:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if not is_folder:
            yield prefix + name
        elif not is_within(real, os.path.realpath(prefix + name)):  # A link back up is a loop.
            yield from walk_files(prefix + name, visited)


def suffix_of(path: str) -> str:
    return path[path.rfind(".") :].lower() if "." in path.rpartition(os.sep)[2] else ""


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def counterparts(folder: str, names: tuple[str, ...]) -> list[str]:
    """The folders that mirror this one under another name: images/train has labels/train."""
    parts = Path(folder).parts
    roles = [at for at in range(len(parts))[-3:] if parts[at].lower() in ROLES]
    mirrors = (
        os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in roles[-1:] for name in names
    )
    return [mirror for mirror in mirrors if mirror != folder and os.path.isdir(mirror)]


class Tree:
    """Absolute paths by suffix, from one walk of `root` and of any folder added later."""

    def __init__(self, root: str | Path) -> None:
        self.root = os.path.abspath(root)
        self.images: list[str] = []
        self.others: defaultdict[str, list[str]] = defaultdict(list)
        self._visited: set[str] = set()
        self.add(self.root)

    def add(self, folder: str) -> None:
        for path in walk_files(folder, self._visited):
            if _BYPRODUCTS.search(path, len(folder)):
                continue
            suffix = suffix_of(path)
            (self.images if suffix in IMAGE_SUFFIXES else self.others[suffix]).append(path)

    def files(self, *suffixes: str) -> list[str]:
        return [path for suffix in suffixes for path in self.others.get(suffix, ())]

    def parts(self, path: str) -> tuple[str, ...]:
        """Below the root. Names above it say nothing of the data."""
        return Path(path).relative_to(self.root).parts if is_within(path, self.root) else ()

    def add_images_nearby(self) -> None:
        """For a root that holds only labels."""
        above = [str(up / name) for up in Path(self.root).parents[:2] for name in IMAGE_FOLDERS[:2]]
        for folder in (*counterparts(self.root, IMAGE_FOLDERS), *filter(os.path.isdir, above)):
            if not self.images:
                self.add(folder)
