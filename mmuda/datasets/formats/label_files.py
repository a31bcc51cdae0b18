"""Read label files as bytes, text, JSON or XML, with size limits and clear errors."""

import codecs
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from mmuda.errors import UserError

MAX_LISTING_BYTES = 1 << 30  # the labels of a whole split, or a list of images
MAX_PER_IMAGE_BYTES = 16 << 20  # one image's labels
MAX_SETTINGS_BYTES = 1 << 20  # data.yaml, or a list of classes


def read_bytes(path: str | Path, limit: int = MAX_LISTING_BYTES) -> bytes:
    if not os.path.isfile(path):
        raise UserError(f"{path} is missing, a broken link, or not a regular file. Copy it again.")
    if (size := os.path.getsize(path)) > limit:
        raise UserError(
            f"{path} has {size / 2**20:,.1f} MiB, and the limit for such a file is "
            f"{limit >> 20:,} MiB. Check that it is the right file, or split it."
        )
    with open(path, "rb", buffering=0) as file:
        return file.read()


def peek(path: str | Path, length: int = 4096) -> str:
    """Read the start of any file as text, in order to recognise its format."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(length)


def read_text(path: str | Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: str | Path, limit: int = MAX_PER_IMAGE_BYTES) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that isn't blank."""
    for number, line in enumerate(read_text(path, limit).splitlines(), 1):
        if line := line.strip():
            yield number, line


def read_json(path: str | Path, object_hook: Callable[[Any], Any] | None = None) -> Any:
    try:
        return json.loads(read_bytes(path), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. Give valid JSON.") from error
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} can't be read as JSON: {error}. Give JSON in UTF-8.") from None


def read_xml(path: str | Path, limit: int = MAX_PER_IMAGE_BYTES) -> Element:
    content = read_bytes(path, limit).removeprefix(codecs.BOM_UTF8)
    if b"<!ENTITY" in content.replace(b"\0", b""):  # UTF-16 has zeros between the letters.
        raise UserError(
            f"{path} declares XML entities, which can expand without limit or pull in other "
            "files, so they are refused. Remove its <!DOCTYPE>."
        )
    stripped = content.lstrip()  # XML allows no blank line before its declaration.
    try:
        return fromstring(stripped)
    except ParseError as error:
        line = error.position[0] + content.count(b"\n", 0, len(content) - len(stripped))
        cause = str(error).rpartition(": line")[0]
        raise UserError(f"{path}, line {line}: {cause}. Give well-formed XML, in UTF-8.") from None
    except (ValueError, LookupError) as error:
        raise UserError(f"{path}, line 1: {error}. Save the file as UTF-8.") from None


@contextmanager
def parsing(where: object, fix: str) -> Iterator[None]:
    """Turn the errors that a malformed document causes into a `UserError` that says where."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{where}: {error} is missing. {fix}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise UserError(f"{where}: {error}. {fix}") from None
