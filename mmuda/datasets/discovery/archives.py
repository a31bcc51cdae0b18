"""Unpack a .zip once into the user's cache, so that it can be read like any folder."""

import hashlib
import os
import shutil
import stat
from pathlib import Path, PureWindowsPath
from zipfile import ZipFile, ZipInfo

lazy from filelock import FileLock

from mmuda.errors import UserError

MAX_FILES = 500_000
MAX_BYTES = 100 << 30
# Images hardly compress, so an archive that expands by a larger factor may be a zip bomb.
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 100, 1 << 30
_BY_HAND = "If it is the right file, unpack it yourself and give the folder."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmuda").resolve()


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(path: Path) -> Path:
    """Return the folder with the files of a .zip. Any other path is returned unchanged.

    The folder's name depends only on the archive's name and content. So every process gets the
    same paths, and so does a resumed run, even if the cache was emptied in between.
    """
    if not is_archive(path):
        return path
    try:
        with ZipFile(path) as archive:
            members = _checked_members(path, archive)
            content = [(member.filename, member.file_size, member.CRC) for member in members]
            digest = hashlib.sha256(ascii(content).encode()).hexdigest()[:16]
            folder = cache_folder() / "archives" / f"{path.stem[:40]}-{digest}"
            if not folder.is_dir():
                _unpack(path, archive, members, folder)
    except UserError:
        raise
    except Exception as error:  # Each decompressor has its own exception types.
        raise UserError(f"{path} can't be unpacked: {error}. Download or make it again.") from error
    # If a whole folder was compressed, that folder is the data set.
    inside = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def unpacked_root(path: str | Path) -> Path | None:
    """The unpacked archive that holds `path`, if there is one."""
    archives = cache_folder() / "archives"
    return next((folder for folder in Path(path).parents if folder.parent == archives), None)


def _checked_members(path: Path, archive: ZipFile) -> list[ZipInfo]:
    """Return the regular files. The stated sizes can be trusted: ZipFile never reads past them."""
    if (count := len(archive.infolist())) > MAX_FILES:
        raise UserError(f"{path} has {count:,} entries, and the limit is {MAX_FILES:,}. {_BY_HAND}")
    members = []
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes it
        if member.is_dir() or stat.S_ISLNK(member.external_attr >> 16):
            continue
        if (name := PureWindowsPath(member.filename)).anchor or ".." in name.parts:
            raise UserError(
                f"{path} holds {member.filename}, which leads out of the archive. Compress the "
                "data set's folder again."
            )
        if member.flag_bits & 1:
            raise UserError(f"{path} needs a password. Unpack it yourself and give the folder.")
        members.append(member)
    size = sum(member.file_size for member in members)
    limit = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size))
    if size > limit:
        raise UserError(
            f"{path} would unpack to {size / 2**30:,.1f} GiB, and the limit for an archive of its "
            f"size is {limit / 2**30:,.1f} GiB. {_BY_HAND}"
        )
    return members


def _unpack(path: Path, archive: ZipFile, members: list[ZipInfo], folder: Path) -> None:
    """Unpack to a scratch folder and rename it. Other processes wait for the lock meanwhile."""
    fix = "Set XDG_CACHE_HOME to another folder, or unpack it yourself and give the folder."
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{path} can't be unpacked into the cache: {error}. {fix}") from None
    scratch = folder.with_name(f".{folder.name}.partial")
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if folder.is_dir():
            return
        shutil.rmtree(scratch, ignore_errors=True)  # A killed process may have left it.
        if sum(member.file_size for member in members) > shutil.disk_usage(folder.parent).free:
            raise UserError(f"{folder.parent} has no room to unpack {path}. {fix}")
        try:
            scratch.mkdir()
            archive.extractall(scratch, members)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
