"""Walk, copy, merge and compare configs as nested dicts and lists."""

from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np
from mmengine.config import Config

Settings = dict[str, Any]  # A config, or part of one, in built-in types.


def walk(node: Any) -> Iterator[Settings]:
    """Every dict in a config, outermost first. The caller may change each dict as it goes."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from walk(child)


def short_type(node: Mapping[str, Any]) -> str:
    """The node's type without its scope or module: `Resize` for `mmdet.Resize`."""
    return str(node.get("type")).rpartition(".")[2]


def plain(value: Any) -> Any:
    """A deep copy in built-in types, which `torch.load(weights_only=True)` accepts."""
    if isinstance(value, Config | Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type | FunctionType):  # Registries also accept a class's dotted path.
        return f"{value.__module__}.{value.__qualname__}"
    return value


def merged(base: Any, changes: Any) -> Settings:
    """A copy of `base` with `changes`, by the rules of config inheritance."""
    return dict(plain(Config._merge_a_into_b(plain(changes), plain(base))))


def comparable(value: Any) -> Any:
    """A copy for comparing with `==`, without scopes and unset keys, and with lists for tuples."""
    if isinstance(value, dict):
        given = {key: item for key, item in value.items() if item is not None and key != "_scope_"}
        if "type" in given:
            given["type"] = short_type(given)
        return {key: comparable(item) for key, item in given.items()}
    return list(map(comparable, value)) if isinstance(value, list | tuple) else value
