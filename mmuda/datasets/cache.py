"""Read each data set once per run, although every stage opens it again."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate

_cache: ContextVar[dict[Any, Any]] = ContextVar("cache")


@contextmanager
def caching_datasets() -> Iterator[None]:
    """Assume that no data set changes within this block, or within a function that it decorates.

    Nothing is cached outside the block, so nothing can go stale.
    """
    with _cache.set(_cache.get({})):
        yield


def cached_in_run[**Options, Result](
    read: Callable[Concatenate[Path, Options], Result],
) -> Callable[Concatenate[Path, Options], Result]:
    """Cache a reader's results within `caching_datasets`. Callers must not modify them."""

    @wraps(read)
    def cached(path: Path, /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        results: dict[Any, Result] = _cache.get({})
        # The modification time is in the key because a run may rewrite a label file of its own.
        modified = os.stat(path).st_mtime_ns if os.path.isfile(path) else None
        key = (read, os.fspath(path), modified, repr(args), repr(kwargs))
        if key not in results:
            # Readers make millions of small objects, which the garbage collector would rescan.
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                results[key] = read(Path(path), *args, **kwargs)
            finally:
                if was_enabled:
                    gc.enable()
        return results[key]

    return cached
