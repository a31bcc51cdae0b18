"""Use the config stored in a checkpoint without letting it run code.

Its text is parsed, never run. That is not enough: a registry imports any type that it doesn't
know, and mmcv passes the type of NMS to `eval`. So every type must already be registered, and
every other string must be a plain word.
"""

import ast
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS

from mmuda.config.models import without_pretrained
from mmuda.config.pipelines import inference_pipeline
from mmuda.config.tree import Settings, plain, walk
from mmuda.errors import UserError

_PACKAGES = ("mmcv", "mmdet", "mmengine", "mmuda", "torch")
# mmcv looks these up among its ops, not in a registry.
_OPS = ("nms", "soft_nms", "RoIAlign", "RoIPool", "DeformRoIPoolPack", "ModulatedDeformRoIPoolPack")
# The constructors in these modules download models, or pass their arguments to `eval`.
_FORBIDDEN = ("mmdet.models.language_models", "mmdet.models.task_modules.tracking")
# mmengine imports a scope's package, and a file backend can point at any server.
_DROPPED_KEYS = ("_scope_", "backend_args", "file_client_args")


class UntrustedConfig(ValueError):
    """A stored config can't be used safely. The message is a clause that says why."""


def parse_literals(text: str) -> Settings:
    """Parse a config that mmengine dumped. Any statement but `name = literal` is skipped."""
    settings = {}
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    with suppress(ValueError, TypeError):
                        settings[name] = _literal(value)
    return settings


def validated_detector(stored: Any) -> Settings:
    """The `model` and `test_pipeline` of a stored config, safe to build and to write."""
    try:
        model, pipeline = plain(stored["model"]), inference_pipeline(stored)
        without_pretrained(model)
    except (AttributeError, KeyError, TypeError, RecursionError, UserError) as error:
        raise UntrustedConfig("it doesn't describe a model and its test pipeline") from error
    if not isinstance(model, dict) or "type" not in model:
        raise UntrustedConfig("it doesn't describe a model")
    return dict(model=validated(model), test_pipeline=validated(pipeline))


def validated_groups(groups: Any) -> list[tuple[str, list[str]]]:
    """A stored `class_groups`. Any text is allowed, since class names are never looked up."""
    with suppress(TypeError, ValueError):
        if groups and all(isinstance(n, str) for name, rest in groups for n in (name, *rest)):
            return [(name, list(members)) for name, members in groups]
    raise UntrustedConfig("its classes are not names")


def validated(part: Any) -> Any:
    """A safe copy of part of a model or a pipeline, with each type under its registered name."""
    part, names = plain(part), registered_names()
    for node in walk(part):
        for key in _DROPPED_KEYS:
            node.pop(key, None)
        if "type" in node:
            if not (name := registered_name(node["type"], names)):
                raise UntrustedConfig(f"it names the type {node['type']!r:.80}, which mmdet lacks")
            node["type"] = name
    _check_values(part, None)
    return part


def registered_names() -> dict[str, str]:
    """Map each allowed type's class name, and its registered name, to its registered name."""
    kinds: dict[str, Any] = {}
    for registry in (MODELS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS):
        registry.import_from_location()
        kinds |= {**registry.root.module_dict, **registry.module_dict}
    kinds = {n: kind for n, kind in kinds.items() if not kind.__module__.startswith(_FORBIDDEN)}
    by_class = {kind.__name__: name for name, kind in kinds.items()}
    return by_class | {name: name for name in (*kinds, *_OPS)}


def registered_name(kind: Any, names: dict[str, str]) -> str | None:
    """Look a type up without importing it: `mmdet.BN` and `torch.nn.BatchNorm2d` give `BN`."""
    if not isinstance(kind, str) or ("." in kind and kind.partition(".")[0] not in _PACKAGES):
        return None
    return names.get(kind.rpartition(".")[2])


def _check_values(value: Any, key: Any) -> None:
    if isinstance(value, dict):
        for inner_key, item in value.items():
            if not isinstance(inner_key, str | int):
                raise UntrustedConfig(f"it has the key {inner_key!r:.80}")
            _check_values(item, inner_key)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_values(item, key)
    elif isinstance(value, str):
        # Some modules look other arguments up in a registry too, such as a padding mode.
        word = re.fullmatch(r"([\w-]*)(\.\d\w*)?", value)  # It may end as regnetx_4.0gf does.
        if not word or (key not in ("type", "style") and _importable(word[1])):
            raise UntrustedConfig(f"its {key!r:.40} is {value!r:.80}, which could name code")
    elif not isinstance(value, bool | int | float | None):
        raise UntrustedConfig(f"its {key!r:.40} is not a plain value")


def _importable(name: str) -> bool:
    spec = None if not name or name in sys.modules else find_spec(name)
    return bool(spec and spec.origin)  # A mere folder has no origin, and no code.


def _literal(node: ast.expr | None) -> Any:
    """Like `ast.literal_eval`, but it also reads `dict(...)`, infinity and NaN."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            if all(keyword.arg for keyword in keywords):
                return {keyword.arg: _literal(keyword.value) for keyword in keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Dict() as items], keywords=[]):
            return _literal(items)
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value=str(number))]):
            return float(number)
        case ast.Name(id="inf" | "nan" as number):  # mmengine prints these without float().
            return float(number)
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_literal, keys), map(_literal, values), strict=True))
        case ast.List(elts=items):
            return list(map(_literal, items))
        case ast.Tuple(elts=items):
            return tuple(map(_literal, items))
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a literal")
