from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message names the file, the cause and the fix."""


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """List names in a message without flooding the terminal."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
