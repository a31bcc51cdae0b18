"""Data sets with a label file per image: Pascal VOC, YOLO, KITTI and LabelMe."""

import os
from collections import Counter
from functools import cache
from pathlib import Path

from mmuda.datasets.discovery.declared_splits import DeclaredSplits
from mmuda.datasets.discovery.label_kinds import find_label_files
from mmuda.datasets.discovery.locating import ImageIndex, fold
from mmuda.datasets.discovery.pairing import label_stem, pair
from mmuda.datasets.discovery.per_image_records import add_records
from mmuda.datasets.discovery.splits import choose_split
from mmuda.datasets.discovery.tree import Tree, folder_of
from mmuda.datasets.discovery.yolo_settings import (
    ClassFinder,
    YoloSettings,
    find_name_lists,
    find_settings,
)
from mmuda.datasets.formats.labelme import labelme_image_name
from mmuda.datasets.formats.voc import image_named
from mmuda.datasets.records import FORMAT_NAMES, Collection
from mmuda.errors import some_of

_IMAGE_NAME_READERS = {"voc": image_named, "labelme": labelme_image_name}


class PerImageLabels:
    """Finds each image's label file and split; `read` then opens those of one split.

    With `settings`, a data.yaml or an obj.data, only what that file declares is read.
    """

    def __init__(self, tree: Tree, settings: str | None = None) -> None:
        self.notes: list[str] = []
        described = [YoloSettings(settings)] if settings else find_settings(tree)
        self.declared = DeclaredSplits(tree, described, self.notes)
        if not tree.images:
            tree.add_images_nearby()
        self.index = ImageIndex(tree, tree.images)
        naming = [settings] if settings else [s.file for s in described] + find_name_lists(tree)
        self.classes_for = cache(ClassFinder(tree.root, naming, self.notes).classes_for)
        expect_yolo = bool(naming) or any(
            os.path.basename(folder_of(file)) == "labels" for file in tree.files(".txt")[:100]
        )
        files = find_label_files(tree, self.index, self.declared.lists, expect_yolo=expect_yolo)
        if settings and "yolo" in files:
            files = {"yolo": files["yolo"]}
        self.labels: dict[str, tuple[str, str]] = {}  # the format and the file, by image
        self.unpaired: dict[str, str] = {}
        self._ambiguous: set[str] = set()
        for kind, kind_files in files.items():
            self._pair(kind, kind_files)
        used = Counter(kind for kind, _ in self.labels.values())
        self.format = max(files, key=used.__getitem__, default=None)
        self._images = tree.images
        self._only_declared = bool(settings)

    def read(self, path: Path, wanted: str | None) -> Collection:
        assert self.format
        data = Collection(path, [], format=self.format, notes=self.notes)
        data.protocol = FORMAT_NAMES[self.format]
        self.declared.find_members(self._images, self.index, self.labels)
        images, unlabelled = self._usable_images()
        if strays := self._stray_folders([*images, *unlabelled]):
            data.notes.append(
                f"the images in {some_of(strays, 3)} have no labels, and are left out"
            )
        splits, chosen = self._splits(images), None
        if wanted and splits:
            chosen, choice = choose_split(path, splits, wanted)
            data.protocol += f", {choice}"
            if left := len(set(images).difference(*splits.values())):
                data.notes.append(f"{left} images are in no split's list, and are left out")
            images = [image for image in images if image in splits[chosen]]
        data.problems += self._absences(chosen, unlabelled)
        add_records(data, images, self.labels, self.classes_for, decode=wanted == "val")
        if wanted is None:
            for split, members in splits.items():
                data.splits[split] = [r.path for r in data.records if str(r.path) in members]
        data.check_not_empty()
        return data

    def _pair(self, kind: str, files: list[str]) -> None:
        """An image that has labels in an earlier format keeps those."""
        pairs = pair(files, self.index, _IMAGE_NAME_READERS.get(kind, lambda _: ""))
        if doubled := len(pairs.labels.keys() & self.labels.keys()):
            first, other = FORMAT_NAMES[next(iter(self.labels.values()))[0]], FORMAT_NAMES[kind]
            self.notes.append(f"{doubled} images also have {other} labels; {first} is read")
        self.labels = {image: (kind, file) for image, file in pairs.labels.items()} | self.labels
        self.unpaired |= pairs.unpaired
        self._ambiguous |= pairs.ambiguous

    def _usable_images(self) -> tuple[list[str], list[str]]:
        """Those to read, and those that lack labels. Only YOLO omits an empty image's file."""
        folders = {folder_of(image) for image in self.labels}
        declared = set().union(*self.declared.members.values())
        images, unlabelled = list[str](), list[str]()
        for image in self._images:
            if self._only_declared and declared and image not in declared:
                continue
            if image in self.labels:
                images.append(image)
            elif image not in self._ambiguous and (
                image in declared or folder_of(image) in folders
            ):
                (images if self.format == "yolo" else unlabelled).append(image)
        return images, unlabelled

    def _stray_folders(self, images: list[str]) -> list[str]:
        used = set(map(folder_of, [*images, *self.labels]))
        return [each.path for each in self.index.folders if not (each.derived or each.path in used)]

    def _splits(self, images: list[str]) -> dict[str, set[str]]:
        """A list outranks a folder's name. What is in no split trains, unless train has a list."""
        stated = self.declared.members
        splits = {split: set(members) for split, members in stated.items()}
        listed, rest = set().union(*stated.values()), set()
        for image in images:
            if image not in listed:
                places = (image, self.labels.get(image, ("", image))[1])
                named = (self.index.folder(folder_of(place)).split for place in places)
                if (split := next(filter(None, named), None)) is None:
                    rest.add(image)
                elif split not in stated:
                    splits.setdefault(split, set()).add(image)
        if splits and rest and stated.keys().isdisjoint(("train", "trainval")):
            splits.setdefault("train", set()).update(rest)
        for split, other in (("train", "val"), ("val", "train")):
            if "trainval" in splits and other in splits and split not in splits:
                splits[split] = splits["trainval"] - splits[other]
        return splits

    def _absences(self, chosen: str | None, unlabelled: list[str]) -> list[str]:
        def concerns(path: str) -> bool:
            listed = [split for split, members in self.declared.members.items() if path in members]
            named = self.index.folder(folder_of(path)).split
            return chosen is None or (chosen in listed if listed else named in (None, chosen))

        missing = self.declared.missing
        stems = set().union(*missing.values())
        here = [problems for split, problems in missing.items() if chosen in (None, split)]
        return [
            *{stem: problem for problems in here for stem, problem in problems.items()}.values(),
            *(
                f"{file}: {cause}"
                for file, cause in self.unpaired.items()
                if concerns(file) and fold(label_stem(file)) not in stems
            ),
            *(f"{image}: it has no label file" for image in unlabelled if concerns(image)),
        ]
