"""Read and write config files."""

import math
from collections.abc import Mapping
from keyword import iskeyword
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmuda.compat.config_paths import cfg_path
from mmuda.config.tree import Settings, plain
from mmuda.errors import UserError
from mmuda.files import write_text

CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml")
_WRAP_AT = 80


def read_config(path: str | Path) -> Settings:
    """Read a file, or a shipped config named as `mmuda::…` or `mmdet::…`."""
    try:
        return dict(plain(Config.fromfile(cfg_path(str(path), "")[0])))
    except Exception as error:  # A config is a program: it can raise anything.
        raise UserError(f"The config {path} can't be read: {error}") from error


def override(cfg: Settings, options: Mapping[str, Any]) -> None:
    """Apply `--cfg-options`, whose keys are dotted paths."""
    config = Config(cfg)
    try:
        config.merge_from_dict(plain(options))
    except (KeyError, TypeError) as error:
        raise UserError(f"--cfg-options don't fit the config: {error}") from error
    cfg.update(plain(config))


class PrintedConfig(Config):
    """A config that prints as `write_config` does.

    mmengine's own printer would sort the stages, and alter users' strings.
    """

    @property
    def pretty_text(self) -> str:
        return _text(self)


def write_config(path: Path, cfg: Any, comment: str = "") -> None:
    write_text(path, "".join(f"# {line}\n" for line in comment.splitlines()) + _text(cfg))


def _text(cfg: Any) -> str:
    return "".join(f"{key} = {_source(value, '')}\n" for key, value in plain(cfg).items())


def _source(value: Any, indent: str) -> str:
    """`value` as Python source, on one line if it is short."""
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
    if "\n" in line or len(inner) + len(line) > _WRAP_AT:
        line = "\n" + "".join(f"{inner}{item},\n" for item in items) + indent
    return line.join(ends)


def _is_argument_name(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)
