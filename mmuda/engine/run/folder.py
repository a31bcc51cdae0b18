"""The files of a run, and the rule that none is ever overwritten by another run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmuda.checkpoint import read_checkpoint
from mmuda.compat.safe_load import UnreadableCheckpoint
from mmuda.config import Settings, read_config, write_config
from mmuda.distributed import say
from mmuda.engine.hooks.resume_points import RESUME_PATTERN
from mmuda.engine.run.stage_configs import LAUNCH_KEYS
from mmuda.errors import UserError, some_of
from mmuda.files import read_json_if_present, write_json
from mmuda.inference.export import CONFIG_FILE, WEIGHTS_FILE

SUMMARY_FORMAT = 1
REPORT_FILE = "report.html"
POINTER_FILE = "last_checkpoint"
_LOCK_WAIT_SECONDS = 6  # A killed run's data workers hold its lock for up to five more.


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.py"
        self.request = path / "request.json"
        self.summary = path / "summary.json"

    def check_free(self, others: Iterable[str]) -> None:
        """`others` are patterns of the further names that the run will write."""
        if blocker := next((p for p in (self.path, *self.path.parents) if p.is_file()), None):
            raise UserError(f"{blocker} is a file. Give a folder for the run.")
        ours = (self.config.name, self.summary.name, CONFIG_FILE, WEIGHTS_FILE, REPORT_FILE)
        if taken := [path.name for name in (*ours, *others) for path in self.path.glob(name)]:
            raise UserError(
                f"{self.path} already holds a run, or files that one would overwrite: "
                f"{some_of(taken)}. Choose another folder, or add --resume to continue that run."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=_LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(
                f"Another run is using {self.path}. Wait for it to end, or choose another folder."
            ) from None
        with held:
            yield

    def store_settings(self, cfg: Settings, request: Any) -> None:
        write_config(self.config, _settings(cfg))  # First, since --resume looks for it.
        if request:
            write_json(self.request, as_json(request))

    def settings_to_resume(self, cfg: Settings, request: Any) -> Settings:
        """The stored settings, launched as `cfg` is, provided that `cfg` asks for the same run."""
        stored, wanted = read_config(self.config), _settings(cfg)
        if "select" not in stored:  # As in runs of mmuda 0.1, which had no guard.
            wanted.pop("select", None)
        if isinstance(cfg.get("resume"), str):  # mmdet's configs give it in load_from's place.
            wanted["load_from"] = stored.get("load_from")
        if request and (earlier := read_json_if_present(self.request)):
            difference = _difference(earlier, as_json(request), "adapt")
        else:
            difference = _difference(stored, wanted, "config")
        if difference:
            raise UserError(
                f"{self.path} holds a run with other settings: {difference}. "
                "Resume it with the settings that it began with, or choose another folder."
            )
        return stored | {key: cfg[key] for key in LAUNCH_KEYS if key in cfg}


def latest_checkpoint(folder: Path) -> Path | None:
    """The later of our resume point and the checkpoint that a `CheckpointHook` saved last.

    A damaged one is passed over, unless there is no other.
    """
    found = list(folder.glob(RESUME_PATTERN))
    if (pointer := folder / POINTER_FILE).exists():
        recorded = Path(pointer.read_text().strip())  # It is stale if the run has moved.
        found += [path for path in (folder / recorded.name, recorded) if path.is_file()][:1]
    iterations = {}
    for path in found:
        try:
            iterations[path] = read_checkpoint(path)["meta"]["iter"]
        except UnreadableCheckpoint:
            say(f"{path} is damaged, so the run can't resume from it.")
    if found and not iterations:
        raise UserError(
            f"{some_of(found)}: damaged, and there is no other checkpoint to resume from. Restore "
            "it from a backup, or delete it to train this stage again from its start."
        )
    return max(iterations, key=iterations.__getitem__, default=None)


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _settings(cfg: Settings) -> Settings:
    return {key: value for key, value in cfg.items() if key not in LAUNCH_KEYS}


def _difference(was: Any, now: Any, where: str) -> str | None:
    if isinstance(was, dict) and isinstance(now, dict):
        nested = (_difference(was.get(key), now.get(key), f"{where}.{key}") for key in was | now)
        return next(filter(None, nested), None)
    return None if was == now else f"{where} was {was!r:.80}, and is now {now!r:.80}"
