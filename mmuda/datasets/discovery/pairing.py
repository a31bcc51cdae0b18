"""Pair each label file with the image of its name."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from mmuda.datasets.discovery.locating import (
    Folder,
    ImageIndex,
    fold,
    highest,
    shared_start,
    stem_of,
)
from mmuda.datasets.discovery.tree import folder_of
from mmuda.errors import UserError, some_of


@dataclass
class Pairs:
    labels: dict[str, str] = field(default_factory=dict)  # by image
    unpaired: dict[str, str] = field(default_factory=dict)  # the cause, by label file
    ambiguous: set[str] = field(default_factory=set)  # images that may or may not have labels


def label_stem(label: str) -> str:
    """`a` for a.txt and for a.jpg.txt."""
    return stem_of(label.rpartition(".")[0])


def pair(files: Iterable[str], index: ImageIndex, named: Callable[[str], str]) -> Pairs:
    """First within folders that mirror each other, then across the folders that are left.

    `named` gives the image's name as written inside a label file, or "".
    """
    pairs = Pairs()
    mirrors: defaultdict[tuple[str, ...], list[Folder]] = defaultdict(list)
    for folder in index.folders:
        mirrors[folder.place].append(folder)
    taken: set[Folder] = set()
    settled: set[Folder] = set()

    def attempt(label: str, name: str, allowed: Callable[[Folder, Folder], bool] | None) -> bool:
        home = index.folder(folder_of(label))
        holders = index.by_stem.get(fold(name)) or index.by_stem.get(fold(stem_of(name)), {})
        if allowed is None:
            folders = [folder for folder in mirrors[home.place] if folder in holders]
        else:
            folders = [folder for folder in holders if allowed(home, folder)]
        if len(folders) > 1:
            folders = highest({folder: _affinity(home, folder) for folder in folders})
        images = [image for folder in folders for image in holders[folder]]
        if len(images) > 1:
            names = (os.sep + name, os.sep + named(label))
            images = highest({i: (i.endswith(names), stem_of(i) == name) for i in images})
        if len(images) > 1:
            pairs.unpaired[label] = f"it could be for {some_of(images)}; rename one of them"
            pairs.ambiguous.update(images)
        elif images:
            _claim(pairs, images[0], label)
        if folders and allowed is None:
            taken.update(folders)
            settled.add(home)
        return bool(images)

    @cache
    def left_over(home: Folder, folder: Folder) -> bool:
        if home.split and folder.split and home.split != folder.split:
            return False
        below = folder.place[: len(home.place)] == home.place
        return not (folder in taken or folder.derived) and (below or home not in settled)

    def anywhere(home: Folder, folder: Folder) -> bool:
        return folder.place == home.place or left_over(home, folder)

    later = [label for label in files if not attempt(label, _name(label), None)]
    for label in [label for label in later if not attempt(label, _name(label), left_over)]:
        # The file was renamed. A name inside it may be stale, so it takes no image from another.
        name = named(label)
        holders = index.by_stem.get(fold(stem_of(name)), {}).values()
        free = not any(image in pairs.labels for images in holders for image in images)
        if not (name and free and attempt(label, name, anywhere)):
            pairs.unpaired[label] = "its image is missing"
    return pairs


def yolo_label_folder(images: tuple[str, ...]) -> tuple[str, ...]:
    """YOLO's trainers replace the last `images` in a path with `labels`, if it has one."""
    if "images" not in images:
        return images
    last = len(images) - 1 - images[::-1].index("images")
    return (*images[:last], "labels", *images[last + 1 :])


def _name(label: str) -> str:
    return label.rpartition(os.sep)[2].rpartition(".")[0]


def _affinity(labels: Folder, images: Folder) -> tuple[int, ...]:
    return (
        labels.parts == yolo_label_folder(images.parts) != images.parts,
        images is labels,
        images.split == labels.split,
        shared_start(labels.place, images.place),
        shared_start(labels.place[::-1], images.place[::-1]),
        images.for_images,
        shared_start(labels.parts[::-1], images.parts[::-1]),
        -abs(len(images.parts) - len(labels.parts)),
        images.parts[-1] in ("images", "jpegimages", "image_2"),
    )


def _claim(pairs: Pairs, image: str, label: str) -> None:
    first = pairs.labels.setdefault(image, label)
    if first != label and not filecmp.cmp(first, label, shallow=False):
        raise UserError(
            f"{first} and {label} are different labels for {image}. Move one of the two away, "
            "or give the folder of the labels to use."
        )
