"""What a YOLO data set says of itself: data.yaml, Darknet's obj.data, and lists of names."""

import os
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from mmuda.datasets.label_files import MAX_NAMES_BYTES, peek, read_lines, read_text
from mmuda.datasets.locating import highest
from mmuda.datasets.records import class_name
from mmuda.datasets.splits import split_called, split_of_folder
from mmuda.datasets.tree import ROLES, Tree, folder_of, is_within, suffix_of
from mmuda.datasets.yolo import YoloClasses
from mmuda.errors import UserError

SETTINGS_SUFFIXES = (".yaml", ".yml", ".data")
NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "names.txt", "_darknet.labels")
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?names["']?\s*[:=]""", re.MULTILINE)


class Settings:
    """A data.yaml or an obj.data. Its paths are often those of another machine."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.entries = _read_darknet(file) if suffix_of(file) == ".data" else _read_yaml(file)

    def classes(self) -> YoloClasses | None:
        names = self.entries.get("names")
        if isinstance(names, str):
            return _read_list(found) if (found := self.resolve(names)) else None
        try:
            numbered = names.items() if isinstance(names, dict) else enumerate(names or ())
            listed = {int(number): class_name(name) for number, name in numbered}
        except ValueError, TypeError:
            raise UserError(f"{self.file}: write names as [cat, dog] or as {{0: cat}}.") from None
        return YoloClasses(self.file, listed, "kpt_shape" in self.entries) if listed else None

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
        """What lies beside this file comes first: the written place may hold an older copy."""
        here, base = Path(self.file).parent, self.entries.get("path")
        entry = PurePosixPath(written.replace("\\", "/"))
        whole = PurePosixPath(base.replace("\\", "/") if isinstance(base, str) else "", entry)
        parts = [part for part in whole.parts if part not in ("/", "..")]
        ends = [parts[start:] for start in range(len(parts))]
        # valid/images must not decay to images, which is another split's too.
        own = split_of_folder(entry.parts[-2:])
        ends = [end for end in ends if own is None or split_of_folder(end) == own]
        telling = [end for end in ends if not ROLES.issuperset(map(str.lower, end))]
        places = [
            *(here.joinpath(*end) for end in telling),
            here / os.path.expanduser(whole),
            *(here.joinpath(*end) for end in ends),
            *(here.parent.joinpath(*end) for end in telling),
        ]
        return next(filter(os.path.exists, map(os.path.abspath, places)), None)


def find_settings(tree: Tree) -> list[Settings]:
    """Other YAML files, such as a run's hyperparameters, have no `names`."""
    return [Settings(file) for file in tree.files(*SETTINGS_SUFFIXES) if _has_names(file)]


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
        """Settings come before plain lists, and a nearer file before a farther one."""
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
    classes = _read_list(file) if _is_list(file) else Settings(file).classes()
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
    return {key.strip(): value.strip() for key, _, value in pairs}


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
