"""Recognise the names that tools give to splits, and choose a split for training or evaluation."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmuda.datasets.discovery.tree import FileTree, folder_of
from mmuda.errors import UserError, some_of

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_WORD_ENDING = re.compile(r"(set|data|images|imgs|labels)$")  # as in `trainset`
_PREFERENCES = {"train": ("train", "trainval"), "val": ("val", "test")}


def split_named(name: str) -> str | None:
    """The split for a name that consists of nothing else, such as `valid` or `Train2017`."""
    return _SPLITS.get(name.lower().rstrip("0123456789"))


def split_within(name: str) -> str | None:
    """The split that is a word of the name, as in `obj_train_data`, but not in `interval`."""
    words = (_WORD_ENDING.sub("", word.lower()) for word in _WORD.findall(name))
    found = [_SPLITS[word] for word in words if word in _SPLITS]
    return "trainval" if found[-2:] == ["train", "val"] else next(reversed(found), None)


def split_of_folder(parts: Sequence[str]) -> str | None:
    """Prefer an exact name to a word in a name, and an inner folder to an outer one."""
    found = (*map(split_named, reversed(parts)), *map(split_within, reversed(parts)))
    return next(filter(None, found), None)


def split_of_file(file: str, tree: FileTree) -> str | None:
    return split_within(Path(file).stem) or split_of_folder(tree.parts_below_root(folder_of(file)))


def choose_split(where: Path, splits: Iterable[str | None], wanted: str) -> tuple[str, str]:
    """Return the split to use for `wanted`, "train" or "val", and a phrase that tells the user.

    None stands for labels in no split. They count as one more split, so that a val split beside
    them is not taken for the only one and trained on.
    """
    available = sorted({split or "(unnamed)" for split in splits})
    if chosen := next((split for split in _PREFERENCES[wanted] if split in available), None):
        return chosen, f"the {chosen} split"
    if len(available) == 1:  # CVAT calls whatever it exports "train".
        return available[0], f"its only split, {available[0]}"
    raise UserError(
        f"{where} has the splits {some_of(available)}, and no single one is the {wanted} split. "
        "Give the folder or the label file of the one to use."
    )
