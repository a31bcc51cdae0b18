"""Catch a class whose name was typed in two ways, which would be trained as two classes."""

import unicodedata

from mmuda.datasets.records import Collection
from mmuda.errors import UserError


def check_spellings(data: Collection) -> None:
    """Names of one or two letters may differ by case alone, as characters and chess pieces do."""
    spellings: dict[str, str] = {}
    for name in data.classes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(plain) > 2 and (first := spellings.setdefault(plain, name)) != name:
            raise UserError(
                f"{data.path} has the classes {_example(data, first)} and {_example(data, name)}. "
                "Spell them alike if they are one class, or else rename one of them."
            )


def _example(data: Collection, name: str) -> str:
    images = (r.path.name for r in data.records if any(box.name == name for box in r.boxes))
    return f"'{name}' (in the labels of {next(images, 'another split')})"
