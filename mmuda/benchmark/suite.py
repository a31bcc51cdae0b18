"""Read a suite file, and list its jobs. docs/benchmark.md describes the file's keys."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from mmuda.autoconfig.compose import read_method
from mmuda.choices import METHODS
from mmuda.config import read_config
from mmuda.errors import UserError, some_of
from mmuda.files import StrPath

FAIR_BASELINE, ORACLE = "strong-source", "oracle"
REFERENCE_ROWS = ("source", FAIR_BASELINE, ORACLE)  # Every pair has these rows.
MACHINE_FILE = "machine.json"


@dataclass
class _Suite:
    pairs: dict[str, Any]
    methods: Any
    seeds: Sequence[int] = (0, 1, 2)
    gpus_per_job: int = 1
    detector: str | None = None
    iters: int | None = None
    cfg_options: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Pair:
    oracle: Any
    source: str | None = None
    target: str | None = None
    val: str | None = None
    classes: Sequence[str] | None = None
    config: str | None = None
    methods: Sequence[str] | None = None
    seeds: Sequence[int] | None = None


@dataclass
class _Method:
    config: str
    pairs: Sequence[str] | None = None
    seeds: Sequence[int] | None = None
    iters: int | None = None
    cfg_options: dict[str, Any] = field(default_factory=dict)
    audit_guard: bool = False


@dataclass
class Job:
    """One run of a method (a `row` of the table). `request` holds all that affects its result."""

    row: str
    pair: str
    seed: int
    request: dict[str, Any]

    def folder(self, out: Path) -> Path:
        return out / self.pair / self.row / f"seed{self.seed}"

    def log(self, out: Path) -> Path:
        return self.folder(out).with_suffix(".log")

    def failure_file(self, out: Path) -> Path:
        return self.folder(out).with_suffix(".failed")

    def __str__(self) -> str:
        return f"{self.row} on {self.pair}, seed {self.seed}"


def read_suite(path: StrPath, data_root: StrPath | None) -> list[Job]:
    """The suite's jobs, ordered by seed so that an unfinished benchmark fills every cell early."""
    suite = _parse(_Suite, read_config(path), f"{path}")
    if not isinstance(suite.methods, list | tuple | dict):
        raise UserError(f"{path}: methods must be a list of names or a dict by name.")
    seeds = suite.seeds if isinstance(suite.seeds, list | tuple) else ()
    if {type(seed) for seed in seeds} != {int}:
        raise UserError(f"{path}: seeds must be a list of whole numbers, such as [0, 1, 2].")
    pairs = _parse_each(_Pair, suite.pairs, f"{path}: pairs")
    methods = _parse_each(_Method, _with_baselines(suite.methods), f"{path}: methods")
    for name, pair in pairs.items():
        _check_names(pair.methods, methods, f"{path}: pairs.{name}.methods")
        _check_names(pair.seeds, seeds, f"{path}: pairs.{name}.seeds")
        _resolve_paths(pair, Path(data_root or ""), f"{path}: pairs.{name}")
    for name, method in methods.items():
        _check_names(method.pairs, pairs, f"{path}: methods.{name}.pairs")
        _check_names(method.seeds, seeds, f"{path}: methods.{name}.seeds")
    if not pairs or suite.gpus_per_job < 1:
        raise UserError(f"{path} needs at least one pair, and gpus_per_job of at least 1.")
    return _jobs(suite, pairs, methods)


def _jobs(suite: _Suite, pairs: dict[str, _Pair], methods: dict[str, _Method]) -> list[Job]:
    # Reading a config is slow, so each is read only once.
    read_method_once = cache(read_method)
    pair_cfgs = {name: read_config(pair.config) for name, pair in pairs.items() if pair.config}
    for name, cfg in pair_cfgs.items():
        if not cfg.get("val_dataloader"):
            raise UserError(f"{pairs[name].config} has no val data. Set its val_dataloader.")
    requests = {}
    for (row, method), (name, pair) in product(methods.items(), pairs.items()):
        if row in REFERENCE_ROWS or (_allows(pair.methods, row) and _allows(method.pairs, name)):
            config = method.config.replace("{pair}", name)
            configs = [read_method_once(config), pair_cfgs.get(name)]
            requests[row, name] = dict(
                source=pair.source,
                target=pair.target,
                val=pair.val,
                classes=pair.classes,
                pair_config=pair.config,
                oracle=pair.oracle if row == ORACLE else None,
                method=config if config in METHODS or "::" in config else os.path.abspath(config),
                recipe=hashlib.sha256(repr(configs).encode()).hexdigest()[:16],
                detector=suite.detector,
                iters=method.iters or suite.iters,
                cfg_options=suite.cfg_options | method.cfg_options,
                audit_guard=method.audit_guard,
                ranks=suite.gpus_per_job,
            )
    return [
        Job(row, name, seed, request | {"seed": seed})
        for seed in dict.fromkeys(suite.seeds)
        for (row, name), request in requests.items()
        if _allows(pairs[name].seeds, seed) and _allows(methods[row].seeds, seed)
    ]


def select_jobs(jobs: list[Job], **wanted: Sequence[Any] | None) -> list[Job]:
    """The jobs whose `row`, `pair` and `seed` are among those given. None allows any."""
    for key, names in wanted.items():
        _check_names(names, dict.fromkeys(getattr(job, key) for job in jobs), "The command")
    return [job for job in jobs if all(_allows(wanted[key], getattr(job, key)) for key in wanted)]


def _with_baselines(listed: Any) -> dict[str, Any]:
    """The methods by row name, with the two source-only baselines first and the oracle last."""
    listed = listed if isinstance(listed, dict) else {name: {} for name in listed}
    named = {
        name: dict(config=entry) if isinstance(entry, str) else {"config": name, **entry}
        for name, entry in ({"source": {}, FAIR_BASELINE: {}} | listed).items()
        if entry is not None
    }
    if ORACLE in named or not {"source", FAIR_BASELINE} <= named.keys():
        raise UserError(
            f"Every suite has source and {FAIR_BASELINE}, and an oracle that trains as the "
            f"latter does. Don't list '{ORACLE}' as a method, and don't set those two to None."
        )
    return named | {ORACLE: named[FAIR_BASELINE]}


def _resolve_paths(pair: _Pair, root: Path, where: str) -> None:
    folders = ("source", "target", "val")
    if [bool(getattr(pair, key)) for key in folders] != [not pair.config] * 3:
        raise UserError(f"{where} needs `source`, `target` and `val`, or else a `config`.")
    for key in (*folders, "oracle"):
        if isinstance(value := getattr(pair, key), str):
            if not (path := (root / value).absolute()).exists():
                raise UserError(f"{where}.{key}: {path} does not exist. Check --data-root.")
            setattr(pair, key, os.path.abspath(path))


def _parse_each[Entry](kind: type[Entry], entries: Any, where: str) -> dict[str, Entry]:
    if not isinstance(entries, dict):
        raise UserError(f"{where} must be a dict by name.")
    if invalid := [name for name in entries if not re.fullmatch(r"\w[\w.+-]*", str(name))]:
        raise UserError(
            f"{where}: '{invalid[0]}' can't name a folder. Use letters, digits and . + - _. "
            "Give a config file as methods=dict(name='its/path.py')."
        )
    kept = {name: entry for name, entry in entries.items() if entry is not None}
    return {name: _parse(kind, entry, f"{where}.{name}") for name, entry in kept.items()}


def _parse[Entry](kind: type[Entry], settings: Any, where: str) -> Entry:
    """Fill the dataclass `kind`. Keys that start with `_` are the suite file's own variables."""
    try:
        return kind(**{key: settings[key] for key in settings if not key.startswith("_")})
    except TypeError as error:
        cause = str(error).rpartition("__init__() ")[2]
        raise UserError(f"{where}: {cause}. It takes {some_of(kind.__annotations__)}.") from error


def _check_names(names: Sequence[Any] | None, known: Collection[Any], where: str) -> None:
    if unknown := [name for name in names or () if name not in known]:
        raise UserError(f"{where} names {some_of(unknown)}. The suite has {some_of(known, 30)}.")


def _allows(only: Sequence[Any] | None, name: Any) -> bool:
    return only is None or name in only
