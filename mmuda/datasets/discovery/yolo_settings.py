"""Read the files that describe a YOLO data set: data.yaml, obj.data and lists of class names."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from mmuda.datasets.discovery.archives import unpacked_root
from mmuda.datasets.discovery.image_index import all_best
from mmuda.datasets.discovery.splits import split_named, split_of_folder
from mmuda.datasets.discovery.tree import GENERIC_FOLDERS, FileTree, folder_of, is_within, suffix_of
from mmuda.datasets.formats.label_files import MAX_SETTINGS_BYTES, peek, read_lines, read_text
from mmuda.datasets.formats.yolo import YoloClasses
from mmuda.datasets.records import class_name
from mmuda.errors import UserError

SETTINGS_SUFFIXES = (".yaml", ".yml", ".data")
_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "names.txt", "_darknet.labels")
# Roboflow writes ../train/images, although it puts the folder train/images beside the file.
_ROBOFLOW_PATH = re.compile(r"\.\./(train|valid|test)/images/?")
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*[:=]""", re.MULTILINE)


class YoloSettings:
    """Ultralytics' data.yaml or Darknet's obj.data, whose paths are often from another machine."""

    def __init__(self, path: str) -> None:
        self.path, self.folder = path, Path(path).parent
        self.entries = _read_darknet(path) if suffix_of(path) == ".data" else _read_yaml(path)
        base = self.entries.get("path")
        self._base = _as_path(base if isinstance(base, str) else "")
        self.root = self._find_root()

    def classes(self) -> YoloClasses | None:
        names = self.entries.get("names")
        if isinstance(names, str):
            found = self.resolve(names) or self.resolve_nearby(names)
            return _read_name_list(found) if found else None
        try:
            numbered = names.items() if isinstance(names, dict) else enumerate(names or ())
            by_number = {int(number): class_name(name) for number, name in numbered}
        except ValueError, TypeError, AttributeError:
            raise UserError(f"{self.path}: write names as [cat, dog] or as {{0: cat}}.") from None
        polygons = self.entries.get("task") in ("segment", "obb")
        keypoints = True if "kpt_shape" in self.entries else False if polygons else None
        return YoloClasses(self.path, by_number, keypoints)

    def splits(self) -> list[tuple[str, str]]:
        """Pairs of a split and the path, as written, of a folder or a list of its images."""
        return [
            (split, written)
            for key, value in self.entries.items()
            if (split := split_named(str(key)))
            for written in (value if isinstance(value, list) else [value])
            if isinstance(written, str) and written not in ("", "null", "~")
        ]

    def resolve(self, written: str) -> str | None:
        """Follow a written path. Only if it leads nowhere, look near this file."""
        entry = _as_path(written)
        if self.root:
            endings = (self.root.joinpath(*ending) for ending in _endings(entry, entry))
            return self._first_existing([self.root / entry, *endings])
        exact = self._first_existing([self.folder / self._base / entry])
        nearby = self.resolve_nearby(written)
        return (nearby or exact) if _ROBOFLOW_PATH.fullmatch(written) else (exact or nearby)

    def resolve_nearby(self, written: str) -> str | None:
        """Look where the path would lead if the data set had been moved together with this file."""
        endings = _endings(self._base / _as_path(written), _as_path(written))
        # An ending such as plain `images` could match anything, so try it later, and not above.
        specific = [end for end in endings if not GENERIC_FOLDERS.issuperset(map(str.lower, end))]
        beside = [self.folder.joinpath(*ending) for ending in specific + endings]
        above = [self.folder.parent.joinpath(*ending) for ending in specific]
        return self._first_existing(beside + above)

    def _find_root(self) -> Path | None:
        """The folder that `path:` names, if it holds a split and is not this file's own folder."""
        if not self._base.parts:
            return None
        # Ultralytics resolves a relative path from the working folder or from a `datasets` folder.
        starts = [
            up / name for up in (self.folder, self.folder.parent) for name in ("", "datasets")
        ]
        entries = [_as_path(written.removeprefix("../")) for _, written in self.splits()]
        for start in (*starts, Path()):
            root = Path(os.path.abspath(start / self._base))
            if os.path.isdir(root) and self._first_existing([root / entry for entry in entries]):
                return None if root == self.folder else root
        return None

    def _first_existing(self, paths: list[Path]) -> str | None:
        """A file in an archive never leads out of it, even on the machine where it was written."""
        boundary = str(unpacked_root(self.path) or os.sep)
        existing = filter(os.path.exists, map(os.path.abspath, paths))
        return next((path for path in existing if is_within(path, boundary)), None)


def find_settings(tree: FileTree) -> list[YoloSettings]:
    """Find the settings files that describe this folder, and not some other copy of the data."""
    found = [YoloSettings(file) for file in tree.files(*SETTINGS_SUFFIXES) if _is_settings(file)]
    own = [settings for settings in found if not _conflict(settings, tree)]
    if found and not own:
        raise UserError(
            f"{found[0].path} {_conflict(found[0], tree)}. Give that file itself to read what it "
            "names, or correct its paths to read this folder."
        )
    return own


class ClassNames:
    """Chooses the class names for each folder of YOLO labels, and notes unexpected choices."""

    def __init__(
        self, tree: FileTree, settings: list[YoloSettings], notes: list[str], *, use_lists: bool
    ) -> None:
        self.root, self.notes = tree.root, notes
        self.files = [each.path for each in settings]
        if use_lists:
            self.files += filter(_is_name_list, tree.files(".names", ".txt", ".labels"))
        self.for_folder = cache(self._for_folder)
        self._read = cache(_read_classes)

    def _for_folder(self, folder: str) -> YoloClasses:
        """Try the files in and above `folder`, then all others, then those above the root."""
        enclosing = [file for file in self.files if is_within(folder, folder_of(file))]
        found = self._choose(enclosing) or self._choose(self.files)
        for parent in Path(self.root).parents[:3]:  # The root may be one part of a data set.
            if not found and os.access(parent, os.R_OK):
                files = sorted(str(file) for file in parent.iterdir() if file.name[0] != ".")
                found = self._choose([f for f in files if _is_name_list(f) or _is_settings(f)])
        if found and not is_within(str(found.file), self.root):
            self._note(f"class names are from {found.file}")
        return found or YoloClasses(None, {})

    def _choose(self, files: list[str]) -> YoloClasses | None:
        """Prefer a settings file to a plain list, then a deeper file, then the one with more names.

        Other files may disagree with it, unless they rank the same or reorder the same names.
        """
        read = {file: classes for file in files if (classes := self._read(file)) and classes.names}
        if not (best := all_best(read, lambda file: (not _is_name_list(file), file.count(os.sep)))):
            return None
        chosen = max((read[file] for file in best), key=lambda classes: len(classes.names))
        for file, other in read.items():
            differing = {
                name for n, name in other.names.items() if chosen.names.get(n, name) != name
            }
            reordered = _is_name_list(file) and not differing.isdisjoint(chosen.names.values())
            if differing and (file in best or reordered):
                raise UserError(
                    f"{chosen.file} and {other.file} give different names to the same class "
                    "numbers. Remove the wrong one, or give the right .yaml file as the data set."
                )
            if differing:
                self._note(f"class names are from {chosen.file}; {other.file} has different ones")
        return chosen

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _is_name_list(file: str) -> bool:
    return os.path.basename(file).lower() in _NAME_LISTS or suffix_of(file) == ".names"


def _is_settings(file: str) -> bool:
    """Other YAML files, such as those of a training run, have no `names`."""
    if suffix_of(file) not in SETTINGS_SUFFIXES:
        return False
    return Path(file).stem in ("data", "dataset") or bool(_NAMES_KEY.search(peek(file, 1 << 16)))


def _conflict(settings: YoloSettings, tree: FileTree) -> str | None:
    """Describe a split that the settings put outside the tree, although the tree has it too."""
    for split, written in settings.splits():
        stated, nearby = settings.resolve(written), settings.resolve_nearby(written)
        if not (stated and nearby) or os.path.samefile(stated, nearby):
            continue
        if is_within(nearby, tree.root) and not is_within(stated, tree.root):
            return f"puts {split} in {stated}, but there is also {nearby}"
    return None


def _as_path(written: str) -> PurePosixPath:
    return PurePosixPath(os.path.expanduser(written.replace("\\", "/").replace("\0", "")))


def _endings(path: PurePosixPath, entry: PurePosixPath) -> list[list[str]]:
    """The endings of `path`, longest first. They keep `entry`'s split, so as not to mix splits."""
    parts = [part for part in path.parts if part not in ("/", "..")]
    split = split_of_folder(entry.parts[-2:])
    endings = (parts[start:] for start in range(len(parts)))
    return [ending for ending in endings if split is None or split_of_folder(ending) == split]


def _read_classes(file: str) -> YoloClasses | None:
    return _read_name_list(file) if _is_name_list(file) else YoloSettings(file).classes()


def _read_name_list(file: str) -> YoloClasses:
    names = (class_name(line) for _, line in read_lines(file, MAX_SETTINGS_BYTES))
    return YoloClasses(file, dict(enumerate(names)))


def _read_darknet(file: str) -> dict[str, Any]:
    pairs = (line.partition("=") for _, line in read_lines(file, MAX_SETTINGS_BYTES))
    # Darknet's `eval` names a metric, as in eval=coco, and not a split.
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() != "eval"}


def _read_yaml(file: str) -> dict[str, Any]:
    try:
        # BaseLoader builds no objects, and keeps class names such as `no` or `010` as text.
        entries = yaml.load(read_text(file, MAX_SETTINGS_BYTES).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        cause = getattr(error, "problem", "not readable")
        raise UserError(f"{file}, line {line}: {cause}. Give valid YAML.") from None
    return entries if isinstance(entries, dict) else {}
