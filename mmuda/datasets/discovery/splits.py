"""Which images are for training and which for scoring, by the names that tools give them."""

import re
from collections.abc import Collection, Sequence

from mmuda.errors import UserError, some_of

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FILLER = re.compile(r"(set|data|images|imgs|labels)$")
_STAND_INS = {"train": ("train", "trainval"), "val": ("val", "test")}


def split_called(name: str) -> str | None:
    """For a name that is nothing but a split's: `valid`, `Train`, `val2017`."""
    return _SPLITS.get(name.lower().rstrip("0123456789"))


def split_within(name: str) -> str | None:
    """For `obj_train_data` or `instancesVal2017`, but not for `interval` or `latest`."""
    words = (_FILLER.sub("", word.lower()) for word in _WORD.findall(name))
    found = [_SPLITS[word] for word in words if word in _SPLITS]
    return "trainval" if found[-2:] == ["train", "val"] else next(reversed(found), None)


def split_of_folder(parts: Sequence[str]) -> str | None:
    inner_first = parts[::-1]
    found = (*map(split_called, inner_first), *map(split_within, inner_first))
    return next(filter(None, found), None)


def choose_split(where: object, available: Collection[str], wanted: str) -> tuple[str, str]:
    """The split that serves as `wanted`, "train" or "val", and how to tell the user."""
    if chosen := next((split for split in _STAND_INS[wanted] if split in available), None):
        return chosen, f"the {chosen} split"
    if len(available) == 1:  # CVAT calls whatever it exports "train".
        [only] = available
        return only, f"its only split, {only}"
    raise UserError(
        f"{where} has the splits {some_of(sorted(available))}, and no single one is the {wanted} "
        "split. Give the folder or the label file of the one to use."
    )
