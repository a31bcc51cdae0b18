"""Read and write checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader

from mmuda.errors import UserError
from mmuda.files import atomic

Checkpoint = dict[str, Any]


def read_checkpoint(name: str | Path) -> Checkpoint:
    """Read a file or a URL. The result has `state_dict` and `meta`, even for a bare state dict."""
    stored = CheckpointLoader.load_checkpoint(str(name), "cpu", logger="silent")
    state = stored.get("state_dict", stored) if isinstance(stored, Mapping) else None
    if not isinstance(state, Mapping):
        raise UserError(f"{name} holds no state dict. Give an mmdet checkpoint.")
    checkpoint = dict(stored) if "state_dict" in stored else {}
    if not isinstance(checkpoint.get("meta"), Mapping):
        checkpoint["meta"] = {}
    checkpoint["state_dict"] = {str(key).removeprefix("module."): state[key] for key in state}
    return checkpoint


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save(checkpoint, file)


def classes_of(checkpoint: Checkpoint) -> list[str]:
    """The class names. mmdet 2, and early releases of mmdet 3, spell their key in capitals."""
    meta = checkpoint["meta"]
    metainfo = meta["dataset_meta"] if isinstance(meta.get("dataset_meta"), Mapping) else meta
    names = metainfo.get("classes") or metainfo.get("CLASSES")
    if isinstance(names, str):  # mmdet accepts ("car") as a slip for ("car",).
        return [names]
    return [str(name) for name in names] if isinstance(names, list | tuple) else []
