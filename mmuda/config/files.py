"""Read, walk and write configs."""

import keyword
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from mmengine.config import Config

from mmuda.compat.config_paths import cfg_path
from mmuda.errors import UserError
from mmuda.files import write_text

Settings = dict[str, Any]  # A config, or part of one, in built-in types.

CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml")
_LINE = 100


def read_config(path: str | Path) -> Config:
    """Read a file, or a shipped config named as `mmuda::…` or `mmdet::…`."""
    try:
        cfg = Config.fromfile(cfg_path(str(path), "")[0])
        plain(cfg)  # A pure-Python config imports its classes only when they are read.
    except Exception as error:  # A config is a program: it can raise anything.
        raise UserError(f"The config {path} can't be read: {error}") from error
    return cfg


def override(cfg: Config, options: Mapping[str, Any]) -> None:
    """Apply `--cfg-options`."""
    try:
        cfg.merge_from_dict(plain(options))
    except (KeyError, TypeError) as error:
        raise UserError(f"--cfg-options don't fit the config: {error}") from error


def walk(node: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config, outermost first. The caller may change the one that it is given."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from walk(child)


def short_type(node: Mapping[str, Any]) -> str:
    """`Resize`, also for `mmdet.Resize` or the class's whole path."""
    return str(node.get("type")).rpartition(".")[2]


def plain(value: Any) -> Any:
    """A deep copy in built-in types, which `torch.load(weights_only=True)` accepts."""
    if isinstance(value, Config | Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(
        value, type | FunctionType
    ):  # Pure-Python configs hold classes; registries take their paths.
        return f"{value.__module__}.{value.__qualname__}"
    return value


class PrintedConfig(Config):
    """Unlike mmengine's, its text keeps the order of the stages, and users' text as text."""

    @property
    def pretty_text(self) -> str:
        return _text(self)


def write_config(path: Path, cfg: Any, comment: str = "") -> None:
    write_text(path, "".join(f"# {line}\n" for line in comment.splitlines()) + _text(cfg))


def _text(cfg: Any) -> str:
    return "".join(f"{key} = {_source(value, '')}\n" for key, value in plain(cfg).items())


def _source(value: Any, indent: str) -> str:
    inner = indent + "    "
    if isinstance(value, str):  # mmengine substitutes {{…}} even inside strings.
        return repr(value).replace("{", r"\x7b")
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, dict) and all(map(_is_argument_name, value)):
        ends, items = ("dict(", ")"), [f"{key}={_source(value[key], inner)}" for key in value]
    elif isinstance(value, dict):
        ends, items = ("{", "}"), [f"{_source(k, '')}: {_source(value[k], inner)}" for k in value]
    elif isinstance(value, list | tuple):
        ends = ("[", "]") if isinstance(value, list) else ("(", ")")
        items = [_source(item, inner) for item in value]
    else:
        return repr(value)
    line = ", ".join(items) + ("," if isinstance(value, tuple) and len(value) == 1 else "")
    if "\n" in line or len(inner) + len(line) > _LINE - 20:
        line = "\n" + "".join(f"{inner}{item},\n" for item in items) + indent
    return line.join(ends)


def _is_argument_name(key: Any) -> bool:
    return (
        isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
    )
