from pathlib import Path

from mmuda.errors import UserError, some_of


def expect(root: Path, pattern: str, data_set: str) -> list[Path]:
    """The files under `root` that match `pattern`, or an error that says what is there instead."""
    if files := sorted(path for path in root.glob(pattern) if not path.name.startswith(".")):
        return files
    if not root.is_dir():
        found = "that folder does not exist"
    else:
        deepest = next(root / part for part in Path(pattern).parents if (root / part).is_dir())
        entries = sorted(entry.name + "/" * entry.is_dir() for entry in deepest.iterdir())
        found = f"{deepest} holds {some_of(entries) or 'nothing'}"
    raise UserError(
        f"{data_set} should have {pattern} in {root}, but {found}. "
        "Set data_root to the folder into which the download was unpacked."
    )


def expect_beside(path: Path, other: Path) -> Path:
    if not path.is_file():
        raise UserError(f"{other} needs {path}, which is missing. Unpack the whole download.")
    return path
