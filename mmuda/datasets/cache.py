"""Read each data set once per run, although every stage opens it again."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate

_read: ContextVar[dict[Any, Any] | None] = ContextVar("read", default=None)


@contextmanager
def caching_datasets() -> Iterator[None]:
    """Within this block, or a function that it decorates, files are taken not to change.

    Outside it nothing is kept, so nothing can go stale. What is cached_in_run must not be modified.
    """
    known = _read.get()
    token = _read.set({} if known is None else known)
    try:
        yield
    finally:
        _read.reset(token)


def cached_in_run[**Options, Result](
    read: Callable[Concatenate[Path, Options], Result],
) -> Callable[Concatenate[Path, Options], Result]:
    @wraps(read)
    def recall(path: Path, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        known = _read.get()
        known = {} if known is None else known
        # A run may write a label file of its own, more than once.
        written = os.stat(path).st_mtime_ns if os.path.isfile(path) else None
        key = (read, os.fspath(path), written, repr(args), repr(kwargs))
        if key not in known:
            with _without_collection():
                known[key] = read(Path(path), *args, **kwargs)
        return known[key]

    return recall


@contextmanager
def _without_collection() -> Iterator[None]:
    """Readers make millions of small objects and no cycles, which the collector would rescan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
