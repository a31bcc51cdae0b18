"""Convert the values in label files, which each tool writes in its own way."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mmuda.datasets.records import class_name


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def coordinate(value: Any) -> float:
    """Convert a number, which may be written as text. Anything else raises a ValueError."""
    try:
        if abs(number := float(value)) < 1e9:
            return number
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(f"{value!r:.60} is not a coordinate")


def required_name(label: object) -> str:
    """Convert a class name, which may be written as a number. A blank one raises a ValueError."""
    if not isinstance(label, str | int) or not (name := class_name(str(label))):
        raise ValueError("it has no class name")
    return name


def is_true(flag: object) -> bool:
    """Tools write a flag as 1, 1.0, "1", true, "True" or "yes"."""
    return bool(flag) and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(
    get: Callable[[str], Any], width: str = "width", height: str = "height"
) -> tuple[int, int]:
    """Look up an image's size under these two keys. Zeros mean that the size is unknown."""
    with suppress(TypeError, ValueError, OverflowError):
        return max(round(float(get(width))), 0), max(round(float(get(height))), 0)
    return 0, 0
