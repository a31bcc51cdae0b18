"""Write files so that an interruption never leaves a partly written one."""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

StrPath = str | Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to `path` once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(_scratch_name(path))
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(path)
        flush_to_disk(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, and then move its files into the new or empty `path`."""
    new = not path.exists()
    (scratch := path / _scratch_name(path)).mkdir(parents=True)
    try:
        yield scratch
        flush_to_disk(*scratch.rglob("*"))
        for entry in scratch.iterdir():
            entry.rename(path / entry.name)
        flush_to_disk(path)
    finally:
        shutil.rmtree(scratch)
        if new and not any(path.iterdir()):
            path.rmdir()


def flush_to_disk(*paths: Path) -> None:
    """Wait until these files' contents, and these folders' entries, are on the disk."""
    for path in paths:
        if path.is_dir() and os.name == "nt":  # Windows can't open a folder.
            continue
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network file systems can't sync a folder.
                raise
        finally:
            os.close(descriptor)


def checksum(path: StrPath | None) -> int | None:
    """A file's CRC-32, or None if it is absent. Unlike a date, it survives copying the file."""
    return zlib.crc32(Path(path).read_bytes()) if path and os.path.isfile(path) else None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text)


def read_json_if_present(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def _scratch_name(path: Path) -> str:
    """A hidden name, shortened in case `path`'s own is as long as the file system allows."""
    return f".{path.name[:40]}.{os.getpid()}.partial"
