"""Find the image that a label means, when paths are stale and layouts differ."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache
from itertools import takewhile
from operator import eq
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from mmuda.datasets.discovery.splits import split_of_folder
from mmuda.datasets.discovery.tree import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    ROLES,
    Tree,
    folder_of,
    suffix_of,
)
from mmuda.errors import UserError, some_of

# Folders of masks and previews, whose files are named like the images that they were made from.
_DERIVED = re.compile(
    r"segmentation.*|.*visuali[sz]ation|.*(?<![a-z])(masks?|viz|vis)|thumb(nail)?s?"
    r"|instance(_rgb)?|semantic(_rgb)?|depth"
)
# What Label Studio puts before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^.*upload/\d+/[0-9a-f]{8}-")
_IMAGE_ROLES = {name.lower() for name in IMAGE_FOLDERS}


def fold(name: str) -> str:
    """Windows ignores letter case, and macOS decomposes accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).lower()


def stem_of(path: str) -> str:
    """Without the folder, and without the suffix if it is an image's."""
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] if suffix_of(name) in IMAGE_SUFFIXES else name


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


class Folder:
    def __init__(self, path: str, tree: Tree) -> None:
        self.path = path
        self.parts = tuple(fold(path).split(os.sep))
        # The same for a/images/b and a/labels/b.
        self.place = tuple(part for part in self.parts if part not in ROLES)
        below = tree.parts(path)
        self.split = split_of_folder(below)
        self.derived = any(_DERIVED.fullmatch(part.lower()) for part in below)
        self.for_images = not _IMAGE_ROLES.isdisjoint(self.parts[-3:])


class ImageIndex:
    """Images by folded stem and then by folder, so that no look-up scans them all."""

    def __init__(self, tree: Tree, images: Iterable[str]) -> None:
        self.folder = cache(lambda path: Folder(path, tree))
        self.by_stem: dict[str, dict[Folder, list[str]]] = {}
        seen: dict[Folder, None] = {}
        for image in images:
            seen[folder := self.folder(folder_of(image))] = None
            self.by_stem.setdefault(fold(stem_of(image)), {}).setdefault(folder, []).append(image)
        self.folders = list(seen)
        self.splits = {folder.split for folder in seen}
        self._by_name: defaultdict[str, list[Folder]] = defaultdict(list)
        for folder in seen:
            self._by_name[folder.parts[-1]].append(folder)
        self._called = cache(self._folders_called)

    def locate(
        self, written: str, file: str, split: str | None, preferred: Container[str] = ()
    ) -> str | None:
        """The image that `file` names as `written`. No folder of another `split` is searched."""
        for path in (written, unquote(written), _UPLOAD_PREFIX.sub("", unquote(written))):
            parent, _, name = path.replace("\\", "/").rpartition("/")
            if holders := self.by_stem.get(fold(stem_of(name))):
                break
        else:
            return None
        near = self.folder(folder_of(file))
        # A folder that is there under the written name is the only one meant.
        folders = self._called(parent) or [
            folder
            for folder in holders
            if not folder.derived and (split is None or folder.split in (None, split))
        ]
        ranks = {
            image: (
                split is not None and folder.split == split,
                shared_start(folder.parts, near.parts),
                image in preferred,
                image.endswith(os.sep + name),
                fold(image).endswith(fold(name)),
                folder.for_images,
            )
            for folder in folders
            for image in holders.get(folder, ())
        }
        best = highest(ranks)
        if len(best) > 1:
            raise UserError(
                f"{file} names {written}, which could be {some_of(best)}. "
                "Write its folder and suffix there, or remove the other files."
            )
        return best[0] if best else None

    def _folders_called(self, written: str) -> list[Folder]:
        """Those whose paths end most like `written`."""
        parts = PurePosixPath(fold(written)).parts[::-1]
        named = self._by_name.get(parts[0], ()) if parts else ()
        return highest({folder: shared_start(folder.parts[::-1], parts) for folder in named})


def highest[Item](ranks: dict[Item, Any]) -> list[Item]:
    top = max(ranks.values(), default=None)
    return [item for item, rank in ranks.items() if rank == top]
