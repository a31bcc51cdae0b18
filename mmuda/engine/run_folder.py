"""The files of a run, and the rule that none is ever overwritten by another run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmuda.engine.config_io import plain, read_config, write_config
from mmuda.engine.export import CONFIG_FILE, WEIGHTS_FILE
from mmuda.engine.plan import LAUNCH_KEYS
from mmuda.errors import UserError, some_of

SUMMARY_FORMAT = 1
FINAL_FILE = "final.pth"
RESULT_FILE = "result.json"
POINTER_FILE = "last_checkpoint"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.py"
        self.summary = path / "summary.json"

    def check_free(self, others: Iterable[str]) -> None:
        if blocker := next((p for p in (self.path, *self.path.parents) if p.is_file()), None):
            raise UserError(f"{blocker} is a file. Give a folder for the run.")
        ours = (self.config.name, self.summary.name, CONFIG_FILE, WEIGHTS_FILE)
        if taken := [name for name in (*ours, *others) if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} already holds a run, or files that one would overwrite: "
                f"{some_of(taken)}. Choose another folder, or add --resume to continue that run."
            )

    def stored_settings(self) -> dict[str, Any]:
        return plain(read_config(self.config))

    def store_settings(self, cfg: dict[str, Any]) -> None:
        write_config(self.config, _settings(cfg))

    def check_same_settings(self, cfg: dict[str, Any]) -> None:
        if difference := _difference(self.stored_settings(), _settings(cfg), "config"):
            raise UserError(
                f"{self.path} holds a run with other settings: {difference}. "
                "Resume it with the settings that it began with, or choose another folder."
            )


def read_result(path: Path) -> dict[str, Any] | None:
    return json.loads(path.read_bytes()) if path.exists() else None


def latest_checkpoint(folder: Path) -> Path | None:
    pointer = folder / POINTER_FILE
    if not pointer.exists():
        return None
    recorded = Path(pointer.read_text().strip())  # absolute, and stale if the run has moved
    return next((path for path in (folder / recorded.name, recorded) if path.is_file()), None)


def _settings(cfg: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in cfg.items() if key not in LAUNCH_KEYS}


def _difference(was: Any, now: Any, where: str) -> str | None:
    if isinstance(was, dict) and isinstance(now, dict):
        nested = (_difference(was.get(key), now.get(key), f"{where}.{key}") for key in was | now)
        return next(filter(None, nested), None)
    return None if was == now else f"{where} was {was!r:.80}, and is now {now!r:.80}"
