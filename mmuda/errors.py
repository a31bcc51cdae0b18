"""The error for users' mistakes, and helpers for messages."""

import errno
import sys
from collections.abc import Iterable, Sequence

_LINES_SHOWN = 10


class UserError(Exception):
    """A mistake in the user's input. The message names the file, the cause and the fix."""


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """List names in a message without flooding the terminal."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def report_problems(problems: Sequence[str], notes: Sequence[str] = ()) -> None:
    """Print what was skipped, and how the data was understood. Neither stops a command."""
    for word, lines in (("note:", notes), ("skipped", problems)):
        for line in lines[:_LINES_SHOWN]:
            print(word, line, file=sys.stderr)
        if (more := len(lines) - _LINES_SHOWN) > 0:
            print(f"{word} {more} more; `mmuda inspect --json` lists them", file=sys.stderr)


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
