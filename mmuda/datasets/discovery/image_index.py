"""Find an image from the path that a label file gives, which may be from another machine."""

import os
import re
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from mmuda.datasets.discovery.splits import split_of_file, split_of_folder
from mmuda.datasets.discovery.tree import (
    GENERIC_FOLDERS,
    IMAGE_FOLDERS,
    FileTree,
    folder_of,
    group_by,
    image_key,
    is_image,
    normalise,
)
from mmuda.datasets.records import NoImages
from mmuda.errors import UserError, some_of

# Folders of masks and previews, whose files have the same names as the real images.
_DERIVED = re.compile(
    r"segmentation.*|.*visuali[sz]ation|.*(?<![a-z])(masks?|viz|vis)|thumb(nail)?s?"
    r"|instance(_rgb)?|semantic(_rgb)?|depth"
)
# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^.*upload/\d+/[0-9a-f]{8}-")


class Folder:
    """What a folder's path says about its files."""

    def __init__(self, path: str, tree: FileTree) -> None:
        self.path = path
        self.parts = tuple(normalise(path).split(os.sep))
        # Parallel folders, such as a/images/b and a/labels/b, have the same location.
        self.location = tuple(part for part in self.parts if part not in GENERIC_FOLDERS)
        below_root = tree.parts_below_root(path)
        self.split = split_of_folder(below_root)
        self.is_derived = any(_DERIVED.fullmatch(part.lower()) for part in below_root)
        self.is_image_folder = any(name.lower() in self.parts[-3:] for name in IMAGE_FOLDERS)


class ImageIndex:
    """Images by their `image_key` and then by folder, so that no look-up has to scan them all."""

    def __init__(self, tree: FileTree, images: Sequence[str]) -> None:
        self._folder = cache(lambda path: Folder(path, tree))
        self.by_key: dict[str, dict[Folder, list[str]]] = {}
        for key, same_name in group_by(images, image_key).items():
            self.by_key[key] = group_by(same_name, self.folder_of)
        self.folders = list(dict.fromkeys(map(self.folder_of, images)))
        self._folders_by_name = group_by(self.folders, lambda folder: folder.parts[-1])
        self._matching_folders = cache(self._match_folders)

    def folder_of(self, file: str) -> Folder:
        return self._folder(folder_of(file))

    def locate(
        self, written: str, file: str, split: str | None, preferred: Container[str] = ()
    ) -> str | None:
        """Find the image that `file` names as `written`, ignoring the folders of other splits."""
        for path in (written, unquote(written), _UPLOAD_PREFIX.sub("", unquote(written))):
            parent, _, name = path.replace("\\", "/").rpartition("/")
            if same_name := self.by_key.get(image_key(name)):
                break
        else:
            return None
        # If the written folder exists, an image of this name elsewhere is a different image.
        folders = self._matching_folders(parent) or [
            folder
            for folder in same_name
            if not folder.is_derived and (split is None or folder.split in (None, split))
        ]

        def rank(image: str) -> tuple[int, ...]:
            folder = self.folder_of(image)
            return (
                split is not None and folder.split == split,
                common_length(folder.parts, self.folder_of(file).parts),
                image in preferred,
                image.endswith(os.sep + name),
                normalise(image).endswith(normalise(name)),
                folder.is_image_folder,
            )

        best = all_best([image for f in folders for image in same_name.get(f, ())], rank)
        if len(best) > 1:
            raise UserError(
                f"{file} names {written}, which could be {some_of(best)}. "
                "Write its folder and suffix there, or remove the other files."
            )
        return best[0] if best else None

    def _match_folders(self, written: str) -> list[Folder]:
        """The folders whose paths share the longest ending with `written`."""
        parts = PurePosixPath(normalise(written)).parts[::-1]
        named = self._folders_by_name.get(parts[0], []) if parts else []
        return all_best(named, lambda folder: common_length(folder.parts[::-1], parts))


def find_listed_images(
    file: Path, names: list[str], stated_root: str | None, tree: FileTree | None
) -> list[str]:
    """Return a path for each name in a listing. A missing image gets its expected path.

    The images are expected in whichever of the usual folders holds most of a sample of them. Those
    that are not there are searched for by name.
    """
    names = list(map(path_from_url, names))
    roots, sample = _usual_folders(file, stated_root), names[:: len(names) // 50 + 1]
    hits = {root: sum(os.path.isfile(os.path.join(root, n)) for n in sample) for root in roots}
    root = max(hits, key=hits.__getitem__)
    expected = [os.path.normpath(os.path.join(root, name)) for name in names]
    present = set(filter(os.path.isfile, expected))
    locate = cache(lambda: _locator(Path(os.path.abspath(file)), tree))  # It is rarely needed.

    @cache
    def images_in(folder: str) -> dict[str, list[str]]:
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        return group_by(filter(is_image, paths), image_key)

    def search(name: str, path: str) -> str:
        if hits[root] and os.path.isdir(folder_of(path)):
            # The folder is right, so only the letter case or the suffix may differ.
            same_name = images_in(folder_of(path)).get(image_key(path), [])
            found = same_name[0] if len(same_name) == 1 else None
        else:
            found = locate()(name)
        return found if found and found not in present else path

    paths = [p if p in present else search(n, p) for n, p in zip(names, expected, strict=True)]
    if not present and paths == expected:
        raise NoImages(
            f"{file} lists {names[0]}, which is in none of the usual places. "
            f"Put its images in {roots[0]}."
        )
    return paths


def path_from_url(name: str) -> str:
    """Extract PATH from Label Studio's /data/local-files/?d=PATH, or drop a URL's query."""
    if local := re.search(r"local-files/?\?d=(.*)", name):
        name = unquote(local[1])
    elif "://" in name:
        name = name.partition("?")[0]
    return name.replace("\\", "/")


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The number of leading parts that two paths share."""
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def all_best[Item](items: Iterable[Item], rank: Callable[[Item], Any]) -> list[Item]:
    """Like `max`, but return all the items that tie for the highest rank."""
    if len(items := list(items)) < 2:
        return items
    by_rank = group_by(items, rank)
    return by_rank[max(by_rank)]


def _usual_folders(file: Path, stated_root: str | None) -> list[str]:
    split = file.stem.removeprefix("instances_")
    parents = (file.parent, file.parent / "..", file.parent / ".." / "..")
    names = (split, f"images/{split}", "images", "data", ".")
    stated = [file.parent / stated_root] if stated_root and "\0" not in stated_root else []
    return list(map(os.path.realpath, stated + [up / name for up in parents for name in names]))


def _locator(file: Path, tree: FileTree | None) -> Callable[[str], str | None]:
    """Index the images around a listing, and return a function that finds one by name."""
    if tree is None or not tree.images:
        in_label_folder = file.parent.name.lower() in GENERIC_FOLDERS
        tree = FileTree(file.parent.parent if in_label_folder else file.parent)
    tree.add_nearby_images()
    # The images in x/b/ belong to x/b.json, even if x/a.json lists the same names.
    siblings = tree.files(file.suffix.lower())
    taken = {other[: -len(file.suffix)] for other in siblings if other != str(file)}
    index = ImageIndex(tree, [image for image in tree.images if folder_of(image) not in taken])
    split = split_of_file(str(file), tree)
    return lambda name: index.locate(name, str(file), split)
