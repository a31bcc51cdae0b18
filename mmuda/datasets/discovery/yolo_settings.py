"""What a YOLO data set says of itself: data.yaml, Darknet's obj.data, and lists of names."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from mmuda.datasets.discovery.archives import unpacked_root
from mmuda.datasets.discovery.locating import highest
from mmuda.datasets.discovery.splits import split_called, split_of_folder
from mmuda.datasets.discovery.tree import ROLES, Tree, folder_of, is_within, suffix_of
from mmuda.datasets.formats.label_files import MAX_NAMES_BYTES, peek, read_lines, read_text
from mmuda.datasets.formats.yolo import YoloClasses
from mmuda.datasets.records import class_name
from mmuda.errors import UserError

SETTINGS_SUFFIXES = (".yaml", ".yml", ".data")
NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "names.txt", "_darknet.labels")
# Roboflow writes ../train/images for the folder train/images beside the file.
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images/?")
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*[:=]""", re.MULTILINE)


class YoloSettings:
    """A data.yaml or an obj.data. Its paths are often those of another machine."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.entries = _read_darknet(file) if suffix_of(file) == ".data" else _read_yaml(file)
        path = self.entries.get("path")
        self._path = _as_path(path if isinstance(path, str) else "")
        self._archive = unpacked_root(file)
        self.root = self._find_root()

    def classes(self) -> YoloClasses | None:
        names = self.entries.get("names")
        if isinstance(names, str):
            found = self.resolve(names) or self.resolve_nearby(names)
            return _read_list(found) if found else None
        try:
            numbered = names.items() if isinstance(names, dict) else enumerate(names or ())
            listed = {int(number): class_name(name) for number, name in numbered}
        except ValueError, TypeError:
            raise UserError(f"{self.file}: write names as [cat, dog] or as {{0: cat}}.") from None
        polygons = self.entries.get("task") in ("segment", "obb")
        keypoints = True if "kpt_shape" in self.entries else False if polygons else None
        return YoloClasses(self.file, listed, keypoints) if listed else None

    def splits(self) -> list[tuple[str, str]]:
        """Each split, with a folder or a list of images as it is written."""
        return [
            (split, written)
            for key, value in self.entries.items()
            if (split := split_called(str(key)))
            for written in (value if isinstance(value, list) else [value])
            if isinstance(written, str) and written not in ("", "null", "~")
        ]

    def resolve(self, written: str) -> str | None:
        """The written place if it exists. Only a stale one is looked for near this file."""
        entry = _as_path(written)
        if self.root:
            ends = (self.root.joinpath(*end) for end in _ends(entry, entry))
            return self._first_existing([self.root / entry, *ends])
        exact = self._first_existing([Path(self.file).parent / self._path / entry])
        nearby = self.resolve_nearby(written)
        return (nearby or exact) if _ROBOFLOW_ENTRY.fullmatch(written) else (exact or nearby)

    def resolve_nearby(self, written: str) -> str | None:
        """Where the place would be if the data set had been moved together with this file."""
        here, entry = Path(self.file).parent, _as_path(written)
        ends = _ends(self._path / entry, entry)
        telling = [end for end in ends if not ROLES.issuperset(map(str.lower, end))]
        beside = (here.joinpath(*end) for end in (*telling, *ends))
        return self._first_existing([*beside, *(here.parent.joinpath(*end) for end in telling)])

    def _find_root(self) -> Path | None:
        """The other folder that `path` names, if it holds any of the splits.

        Ultralytics starts a relative one from the working folder or from its `datasets` folder.
        """
        here = Path(self.file).parent
        if not self._path.parts:
            return None
        starts = [up / name for up in (here, here.parent) for name in ("", "datasets")]
        entries = [_as_path(written.removeprefix("../")) for _, written in self.splits()]
        for start in (*starts, Path()):
            root = Path(os.path.abspath(start / self._path))
            if os.path.isdir(root) and self._first_existing([root / entry for entry in entries]):
                return None if root == here else root
        return None

    def _first_existing(self, places: list[Path]) -> str | None:
        """An archive is read as it is, even on the machine whose paths its settings still have."""
        existing = filter(os.path.exists, map(os.path.abspath, places))
        return next((at for at in existing if is_within(at, str(self._archive or os.sep))), None)


def _as_path(written: str) -> PurePosixPath:
    return PurePosixPath(os.path.expanduser(written.replace("\\", "/").replace("\0", "")))


def _ends(whole: PurePosixPath, entry: PurePosixPath) -> list[list[str]]:
    """The path's endings, longest first. valid/images must not become another split's images."""
    parts = [part for part in whole.parts if part not in ("/", "..")]
    own = split_of_folder(entry.parts[-2:])
    ends = (parts[start:] for start in range(len(parts)))
    return [end for end in ends if own is None or split_of_folder(end) == own]


def find_settings(tree: Tree) -> list[YoloSettings]:
    """Those that describe this folder. Other YAML files, such as a run's, have no `names`."""
    found = [YoloSettings(file) for file in tree.files(*SETTINGS_SUFFIXES) if _has_names(file)]
    conflicts = {settings: _conflict(settings, tree) for settings in found}
    own = [settings for settings in found if not conflicts[settings]]
    if found and not own:
        raise UserError(
            f"{found[0].file} {conflicts[found[0]]}. Give that file itself to read what it names, "
            "or correct its paths to read this folder."
        )
    return own


def _conflict(settings: YoloSettings, tree: Tree) -> str | None:
    """A split that is both where the settings put it and in this folder could mean either."""
    for split, written in settings.splits():
        stated, nearby = settings.resolve(written), settings.resolve_nearby(written)
        if not (stated and nearby) or os.path.samefile(stated, nearby):
            continue
        if is_within(nearby, tree.root) and not is_within(stated, tree.root):
            return f"puts {split} in {stated}, but there is also {nearby}"
    return None


def find_name_lists(tree: Tree) -> list[str]:
    return list(filter(_is_list, tree.files(".names", ".txt", ".labels")))


class ClassFinder:
    """The names that hold for a folder of labels: from those of `files` that are in it or above
    it, else from any."""

    def __init__(self, root: str, files: list[str], notes: list[str]) -> None:
        self.root, self.files, self.notes = root, files, notes
        self._classes_in = cache(_read_classes)

    def classes_for(self, folder: str) -> YoloClasses:
        over = [file for file in self.files if is_within(folder, folder_of(file))]
        found = self._first_of(over) or self._first_of(self.files)
        for above in Path(self.root).parents[:3]:  # The user gave a part of the data set.
            if not found and os.access(above, os.R_OK):
                files = sorted(str(file) for file in above.iterdir() if file.name[0] != ".")
                found = self._first_of([f for f in files if _is_list(f) or _has_names(f)])
        if found and not is_within(str(found.file), self.root):
            self._note(f"class names are from {found.file}")
        return found or YoloClasses(None, {})

    def _first_of(self, files: list[str]) -> YoloClasses | None:
        """YoloSettings come before plain lists, and a nearer file before a farther one."""
        read = {file: classes for file in files if (classes := self._classes_in(file))}
        ranks = {file: (not _is_list(file), file.count(os.sep)) for file in read}
        if not (best := highest(ranks)):
            return None
        chosen = max((read[file] for file in best), key=lambda classes: len(classes.names))
        numbers = {name: number for number, name in chosen.names.items()}
        for file, other in read.items():
            differing = [n for i, n in other.names.items() if chosen.names.get(i, n) != n]
            if differing and (file in best or (_is_list(file) and numbers.keys() & differing)):
                raise UserError(
                    f"{chosen.file} and {other.file} give different names to the same class "
                    "numbers. Remove the wrong one, or give the right .yaml file as the data set."
                )
            if differing:
                self._note(f"class names are from {chosen.file}; {other.file} has others")
        return chosen

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _read_classes(file: str) -> YoloClasses | None:
    classes = _read_list(file) if _is_list(file) else YoloSettings(file).classes()
    return classes if classes and classes.names else None


def _is_list(file: str) -> bool:
    name = file.rpartition(os.sep)[2].lower()
    return name in NAME_LISTS or name.endswith(".names")


def _has_names(file: str) -> bool:
    if suffix_of(file) not in SETTINGS_SUFFIXES:
        return False
    return Path(file).stem in ("data", "dataset") or bool(_NAMES_KEY.search(peek(file, 1 << 16)))


def _read_list(file: str) -> YoloClasses:
    names = (class_name(line) for _, line in read_lines(file, MAX_NAMES_BYTES))
    return YoloClasses(file, dict(enumerate(names)))


def _read_darknet(file: str) -> dict[str, Any]:
    pairs = (line.partition("=") for _, line in read_lines(file, MAX_NAMES_BYTES))
    # Darknet's `eval` names a metric, as in eval=coco, and not a split.
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() != "eval"}


def _read_yaml(file: str) -> dict[str, Any]:
    try:
        # BaseLoader builds no objects, and keeps classes called `no` or `010` as text.
        entries = yaml.load(read_text(file, MAX_NAMES_BYTES).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", "not readable")
        line = mark.line + 1 if mark else 1
        raise UserError(f"{file}, line {line}: {cause}. Give valid YAML.") from None
    return entries if isinstance(entries, dict) else {}
