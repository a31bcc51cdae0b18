"""Find the images that a listing names."""

import os
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from mmuda.datasets.discovery.locating import ImageIndex, fold, stem_of
from mmuda.datasets.discovery.splits import split_of_folder, split_within
from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES, ROLES, Tree, folder_of, suffix_of
from mmuda.datasets.records import NoImages


def split_of_file(file: str, tree: Tree) -> str | None:
    return split_within(Path(file).stem) or split_of_folder(tree.parts(folder_of(file)))


def find_listed_images(
    file: Path, names: list[str], stated_root: str | None, tree: Tree | None
) -> list[str]:
    """A path for each name; for a missing image, the one where it was expected."""
    names = list(map(as_path, names))
    places = _usual_places(file, stated_root)
    sample = names[:: len(names) // 50 + 1]
    hits = {at: sum(os.path.isfile(os.path.join(at, name)) for name in sample) for at in places}
    root = max(hits, key=hits.__getitem__)
    expected = [os.path.normpath(os.path.join(root, name)) for name in names]
    present = set(filter(os.path.isfile, expected))
    listing = cache(_images_by_stem)
    index = cache(lambda: _index_around(file, tree))

    def search(name: str, path: str) -> str | None:
        if hits[root] and os.path.isdir(folder_of(path)):
            # Only its letter case or suffix may differ. Another folder's is another image.
            twins = listing(folder_of(path)).get(fold(stem_of(path)), [])
            found = twins[0] if len(twins) == 1 else None
        else:
            images, split = index()
            found = images.locate(name, os.path.abspath(file), split)
        return None if found in present else found

    paths = [
        path if path in present else search(name, path) or path
        for name, path in zip(names, expected, strict=True)
    ]
    if not present and paths == expected:
        raise NoImages(
            f"{file} lists {names[0]}, which is in none of the usual places. "
            f"Put its images in {places[0]}."
        )
    return paths


def as_path(name: str) -> str:
    """Label Studio names a local file /data/local-files/?d=PATH, and a signed URL has a query."""
    if local := re.search(r"local-files/?\?d=(.*)", name):
        name = unquote(local[1])
    elif "://" in name:
        name = name.partition("?")[0]
    return name.replace("\\", "/")


def _usual_places(file: Path, stated_root: str | None) -> list[str]:
    split = file.stem.removeprefix("instances_")
    folders = (file.parent, file.parent / "..", file.parent / ".." / "..")
    inner = (split, f"images/{split}", "images", "data", ".")
    stated = [file.parent / stated_root] if stated_root and "\0" not in stated_root else []
    places = [*stated, *(folder / name for folder in folders for name in inner)]
    return list(map(os.path.realpath, places))


def _images_by_stem(folder: str) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        if suffix_of(name) in IMAGE_SUFFIXES:
            images.setdefault(fold(stem_of(name)), []).append(os.path.join(folder, name))
    return images


def _index_around(file: Path, tree: Tree | None) -> tuple[ImageIndex, str | None]:
    file = Path(os.path.abspath(file))
    if tree is None or not tree.images:
        tree = Tree(file.parent.parent if file.parent.name.lower() in ROLES else file.parent)
    if not tree.images:
        tree.add_images_nearby()
    # x/a/ belongs to x/a.json, and its images may be named just like those of x/b.json.
    siblings = tree.files(file.suffix.lower())
    others = {other[: -len(file.suffix)] for other in siblings if other != str(file)}
    images = (image for image in tree.images if folder_of(image) not in others)
    return ImageIndex(tree, images), split_of_file(str(file), tree)
