import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

StrPath = str | Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a scratch path that replaces `path` once it is whole, so a kill leaves no torn file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(_scratch_name(path))
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give a hidden folder whose files move up into `path`, new or empty, once all are whole."""
    new = not path.exists()
    (scratch := path / _scratch_name(path)).mkdir(parents=True)
    try:
        yield scratch
        for entry in scratch.iterdir():
            entry.rename(path / entry.name)
    finally:
        shutil.rmtree(scratch)
        if new and not any(path.iterdir()):
            path.rmdir()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def _scratch_name(path: Path) -> str:
    """Short, since `path`'s own name may be as long as a name can be."""
    return f".{path.name[:40]}.{os.getpid()}.partial"
