"""Read a data set that has a label file for each image: Pascal VOC, YOLO, KITTI or LabelMe."""

from collections import Counter
from pathlib import Path

from mmuda.datasets.discovery.declared_splits import DeclaredSplits
from mmuda.datasets.discovery.format_detection import find_label_files
from mmuda.datasets.discovery.image_index import ImageIndex
from mmuda.datasets.discovery.pairing import Pairing
from mmuda.datasets.discovery.splits import choose_split
from mmuda.datasets.discovery.tree import FileTree, folder_of, label_key
from mmuda.datasets.discovery.yolo_settings import ClassNames, YoloSettings, find_settings
from mmuda.datasets.formats.kitti import expand_dont_care, parse_kitti
from mmuda.datasets.formats.labelme import parse_labelme
from mmuda.datasets.formats.voc import parse_voc
from mmuda.datasets.formats.yolo import has_keypoints, parse_yolo
from mmuda.datasets.records import FORMAT_NAMES, Collection, ImageLabels
from mmuda.datasets.validation import read_records
from mmuda.errors import some_of


class PerImageLabels:
    """The constructor pairs images with label files, and `read` then parses those of one split.

    Given `settings`, a data.yaml or an obj.data, it reads only what that file declares.
    """

    def __init__(self, tree: FileTree, settings: YoloSettings | None = None) -> None:
        self.tree, self.only_declared = tree, settings is not None
        self.notes: list[str] = []
        all_settings = [settings] if settings else find_settings(tree)
        self.declared = DeclaredSplits(tree, all_settings, self.notes)
        tree.add_nearby_images()
        self.index = ImageIndex(tree, tree.images)
        self.names = ClassNames(tree, all_settings, self.notes, use_lists=not settings)
        files = find_label_files(tree, self.declared.lists, has_class_names=bool(self.names.files))
        if settings and "yolo" in files:
            files = {"yolo": files["yolo"]}

        self.labels: dict[str, tuple[str, str]] = {}  # each image's format and label file
        self.pairings = {format: Pairing(files[format], self.index) for format in files}
        for format, pairing in self.pairings.items():
            if twice := len(pairing.labels.keys() & self.labels.keys()):
                first = FORMAT_NAMES[next(iter(self.labels.values()))[0]]
                other = FORMAT_NAMES[format]
                self.notes.append(f"{twice} images also have {other} labels; {first} is read")
            self.labels = {image: (format, f) for image, f in pairing.labels.items()} | self.labels
        counts = Counter(format for format, _ in self.labels.values())
        self.format = max(files, key=counts.__getitem__, default="")  # "" if there are no labels

    def read(self, path: Path, wanted: str | None) -> Collection:
        """Read the split for `wanted`, "train" or "val", or all splits if it is None."""
        protocol = FORMAT_NAMES[self.format]
        data = Collection(path, [], protocol=protocol, format=self.format, notes=self.notes)
        self.declared.find_members(self.tree.images, self.index, self.labels)
        images, unlabelled = self._select_images()
        used = set(map(folder_of, [*images, *unlabelled, *self.labels]))
        if rest := [f.path for f in self.index.folders if not (f.is_derived or f.path in used)]:
            data.notes.append(f"the images in {some_of(rest, 3)} have no labels, and are left out")
        splits, chosen = self._assign_splits(images), None
        if wanted and splits:
            chosen, description = choose_split(path, splits, wanted)
            data.protocol += f", {description}"
            if unlisted := len(set(images).difference(*splits.values())):
                data.notes.append(f"{unlisted} images are in no split's list, and are left out")
            images = [image for image in images if image in splits[chosen]]
        data.problems += self._missing_files(chosen, unlabelled)
        self._parse(data, images, decode=wanted == "val")
        if wanted is None:
            for split, members in splits.items():
                data.splits[split] = [r.path for r in data.records if str(r.path) in members]
        data.check_not_empty()
        return expand_dont_care(data)

    def _select_images(self) -> tuple[list[str], list[str]]:
        """Return the images to read, and those that should have a label file but don't."""
        labelled_folders = set(map(folder_of, self.labels))
        declared = set().union(*self.declared.members.values())
        ambiguous = set().union(*(pairing.ambiguous for pairing in self.pairings.values()))
        images, unlabelled = list[str](), list[str]()
        for image in self.tree.images:
            if self.only_declared and declared and image not in declared:
                continue
            if image in self.labels:
                images.append(image)
            elif image in ambiguous:
                continue
            elif image in declared or folder_of(image) in labelled_folders:
                # Only in YOLO does an image with no objects have no label file.
                (images if self.format == "yolo" else unlabelled).append(image)
        return images, unlabelled

    def _assign_splits(self, images: list[str]) -> dict[str, set[str]]:
        """Use the declared splits first, and then the names of the folders."""
        declared = self.declared.members
        splits = {split: set(members) for split, members in declared.items()}
        listed, unassigned = set().union(*declared.values()), set()
        for image in images:
            if image in listed:
                continue
            _, file = self.labels.get(image, ("", image))
            split = self.index.folder_of(image).split or self.index.folder_of(file).split
            if split is None:
                unassigned.add(image)
            elif split not in declared:
                splits.setdefault(split, set()).add(image)
        # Images in no split are trained on, unless the training images are declared.
        if splits and unassigned and declared.keys().isdisjoint(("train", "trainval")):
            splits.setdefault("train", set()).update(unassigned)
        for split, other in (("train", "val"), ("val", "train")):
            if "trainval" in splits and other in splits and split not in splits:
                splits[split] = splits["trainval"] - splits[other]
        return splits

    def _missing_files(self, chosen: str | None, unlabelled: list[str]) -> list[str]:
        """Describe the missing images and label files of the chosen split, each once."""

        def is_chosen(path: str) -> bool:
            listed = [split for split, members in self.declared.members.items() if path in members]
            by_name = self.index.folder_of(path).split
            return chosen is None or (chosen in listed if listed else by_name in (None, chosen))

        problems: dict[str, str] = {}
        for split, missing in self.declared.missing.items():
            if chosen in (None, split):
                problems |= missing
        listed_as_missing = set().union(*self.declared.missing.values())
        for pairing in self.pairings.values():
            for file, reason in pairing.unpaired.items():
                if is_chosen(file) and label_key(file) not in listed_as_missing:
                    problems[file] = f"{file}: {reason}"
        without_labels = [f"{i}: it has no label file" for i in unlabelled if is_chosen(i)]
        return [*problems.values(), *without_labels]

    def _parse(self, data: Collection, images: list[str], *, decode: bool) -> None:
        """Fill in the records and classes of `data`."""
        files = [self.labels.get(image, ("", "")) for image in images]
        yolo = {f: self.names.for_folder(folder_of(f)) for kind, f in files if kind == "yolo"}
        undeclared = [file for file, classes in yolo.items() if classes.keypoints is None]
        if has_keypoints(undeclared):
            yolo |= {file: yolo[file]._replace(keypoints=True) for file in undeclared}

        def parse(index: int) -> ImageLabels:
            match files[index]:
                case "voc", file:
                    return parse_voc(file)
                case "yolo", file:
                    return parse_yolo(file, yolo[file])
                case "kitti", file:
                    return parse_kitti(file)
                case "labelme", file:
                    return parse_labelme(file, data.problems)
            return ImageLabels("")

        records = read_records(data, images, parse, decode=decode)
        data.records = list(records.values())
        if empty := [records[at].path.name for at in records if images[at] not in self.labels]:
            data.notes.append(
                f"{len(empty)} images have no label file, so no objects: {some_of(empty)}"
            )
        parsed = (files[index][1] for index in records)
        names = {yolo[file].file: yolo[file].names for file in parsed if file in yolo}
        data.set_classes([each[number] for each in names.values() for number in sorted(each)])
        if None in names:
            data.notes.append(
                "no data.yaml, classes.txt or .names file names the classes, so they are called "
                "by their numbers. Add their names there, or use --classes 'car=0' 'bus=1'"
            )
