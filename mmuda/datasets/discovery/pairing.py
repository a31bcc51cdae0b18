"""Pair each label file with the image that has the same name."""

import filecmp
import os
from collections.abc import Iterable
from pathlib import PureWindowsPath

from mmuda.datasets.discovery.image_index import Folder, ImageIndex, all_best, common_length
from mmuda.datasets.discovery.tree import group_by, image_key, normalise, stem_of, suffix_of
from mmuda.datasets.formats.label_files import parsing, read_json, read_xml
from mmuda.errors import UserError, some_of


class Pairing:
    """Pairs the label files of one format with images, in three rounds.

    1. Look in the label file's own folder, and in parallel ones such as images/a for labels/a.
    2. Look in the image folders that the first round didn't use.
    3. Assume that the label file was renamed, and use the image name that is written inside it.
    """

    def __init__(self, files: Iterable[str], index: ImageIndex) -> None:
        self.index = index
        self.labels: dict[str, str] = {}  # each image's label file
        self.unpaired: dict[str, str] = {}  # for each remaining label file, the reason
        self.ambiguous: set[str] = set()  # images that one of those files might belong to
        self._used_image_folders: set[Folder] = set()
        self._used_label_folders: set[Folder] = set()

        by_location = group_by(index.folders, lambda folder: folder.location)
        remaining = []
        for file in files:
            home = index.folder_of(file)
            if used := self._pair(file, _stem(file), by_location.get(home.location, [])):
                self._used_image_folders.update(used)
                self._used_label_folders.add(home)
            else:
                remaining.append(file)
        for file in [file for file in remaining if not self._pair_in_unused_folders(file)]:
            if not self._pair_by_content(file):
                self.unpaired[file] = "its image is missing"

    def _pair_in_unused_folders(self, file: str) -> bool:
        home, name = self.index.folder_of(file), _stem(file)
        folders = [folder for folder in self._images_named(name) if self._is_unused(folder, home)]
        return bool(self._pair(file, name, folders))

    def _pair_by_content(self, file: str) -> bool:
        home, name = self.index.folder_of(file), _image_name_inside(file)
        # That name may be out of date, so it never takes an image from another label file.
        same_name = self.index.by_key.get(image_key(name), {}).values()
        if not name or any(image in self.labels for images in same_name for image in images):
            return False
        folders = self._images_named(name)
        allowed = [f for f in folders if f.location == home.location or self._is_unused(f, home)]
        return bool(self._pair(file, name, allowed))

    def _is_unused(self, folder: Folder, home: Folder) -> bool:
        """Whether the label files in `home` may still take images from `folder`."""
        in_other_split = home.split and folder.split and home.split != folder.split
        if in_other_split or folder.is_derived or folder in self._used_image_folders:
            return False
        is_subfolder = folder.location[: len(home.location)] == home.location
        return is_subfolder or home not in self._used_label_folders

    def _images_named(self, name: str) -> dict[Folder, list[str]]:
        return self.index.by_key.get(normalise(name)) or self.index.by_key.get(image_key(name), {})

    def _pair(self, file: str, name: str, folders: list[Folder]) -> list[Folder]:
        """Pair `file` with the best image called `name` in `folders`, and return where it was."""
        home, by_folder = self.index.folder_of(file), self._images_named(name)
        folders = all_best(filter(by_folder.get, folders), lambda folder: _closeness(home, folder))
        images = [image for folder in folders for image in by_folder[folder]]
        if len(images) > 1:  # Prefer an exact name, with its suffix and letter case.
            endings = (os.sep + name, os.sep + _image_name_inside(file))
            images = all_best(images, lambda path: (path.endswith(endings), stem_of(path) == name))
        if len(images) > 1:
            self.unpaired[file] = f"it could be for {some_of(images)}; rename one of them"
            self.ambiguous.update(images)
        elif images:
            first = self.labels.setdefault(images[0], file)
            if first != file and not filecmp.cmp(first, file, shallow=False):
                raise UserError(
                    f"{first} and {file} are different labels for {images[0]}. Move one of the two "
                    "away, or give the folder of the labels to use."
                )
        return folders


def yolo_label_folder(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Replace the last `images` in a folder's path with `labels`, as YOLO's trainers do."""
    if "images" not in parts:
        return parts
    last = len(parts) - 1 - parts[::-1].index("images")
    return (*parts[:last], "labels", *parts[last + 1 :])


def _stem(file: str) -> str:
    return os.path.basename(file).rpartition(".")[0]


def _image_name_inside(file: str) -> str:
    """The image name in a VOC or LabelMe file. Its folder is from another machine, so drop it."""
    with parsing(file, "Write the image's name as text."):
        if suffix_of(file) == ".xml":
            return PureWindowsPath(read_xml(file).findtext("filename", "").strip()).name
        if suffix_of(file) == ".json":
            return PureWindowsPath(read_json(file).get("imagePath") or "").name
    return ""


def _closeness(labels: Folder, images: Folder) -> tuple[int, ...]:
    """Rank a folder of images for a folder of labels. The strongest evidence comes first."""
    return (
        labels.parts == yolo_label_folder(images.parts) != images.parts,
        images is labels,
        images.split == labels.split,
        common_length(labels.location, images.location),
        common_length(labels.location[::-1], images.location[::-1]),
        images.is_image_folder,
        common_length(labels.parts[::-1], images.parts[::-1]),
        -abs(len(images.parts) - len(labels.parts)),
        images.parts[-1] in ("images", "jpegimages", "image_2"),
    )
