"""Save a running stage as a checkpoint, and restore it.

A checkpoint's `state_dict` is always the plain detector's. The rest of the model is under
`adapter`.
"""

from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop
from mmengine.utils import apply_to
from torch import Tensor

from mmuda.checkpoint import Checkpoint
from mmuda.config import plain
from mmuda.errors import UserError
from mmuda.models import Adapter
lazy from mmuda.engine.stage.trainer import StageTrainer

CHECKPOINT_FORMAT = 1


def restore_snapshot(trainer: StageTrainer, checkpoint: Checkpoint) -> None:
    if "optimizer" not in checkpoint:
        raise UserError(f"{trainer._load_from} has no optimizer state. Use it as load_from.")
    if isinstance(trainer.model, Adapter):
        trainer.model.load_state_dict(checkpoint["adapter"], strict=False)
    meta, loop = checkpoint["meta"], trainer.train_loop
    by_epoch = isinstance(loop, EpochBasedTrainLoop)
    loop._epoch, loop._iter = meta["epoch"], meta["iter"]
    for name, stream in trainer.streams.items():
        if name in meta.get("streams", {}):
            stream.load_state_dict(meta["streams"][name])
        else:  # Checkpoints of mmdet and of mmuda 0.1 don't record the streams.
            stream.drawn = meta["epoch"] * len(stream) if by_epoch else meta["iter"]
        if by_epoch:  # Under another number of ranks, an epoch has another length.
            stream.drawn = max(stream.drawn, loop._epoch * len(stream))
            loop._iter = stream.drawn = min(stream.drawn, (loop._epoch + 1) * len(stream) - 1)
    trainer.earlier_seconds = meta.get("seconds", 0.0)
    trainer.checking_seconds = meta.get("checking_seconds", 0.0)
    trainer.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    states = checkpoint.get("param_schedulers", [])
    for scheduler, state in zip(_schedulers(trainer), states, strict=False):
        scheduler.load_state_dict(state)
    trainer.message_hub.update_info_dict(_of_checkpoint_hook(meta))


def take_snapshot(
    trainer: StageTrainer, resumable: bool, meta: dict[str, Any] | None = None
) -> Checkpoint:
    """`meta` may say which `epoch` and `iter` the checkpoint counts as."""
    meta = dict(
        {"epoch": trainer.epoch, "iter": trainer.iter, **(meta or {})},
        format=CHECKPOINT_FORMAT,
        stage=trainer.stage.name,
        seed=trainer.seed,
        dataset_meta=trainer.train_dataloader.dataset.metainfo,
        detector=trainer.stage.detector and trainer.stage.detector.to_config(),
        streams={name: stream.state_dict() for name, stream in trainer.streams.items()},
        seconds=trainer.seconds,
        checking_seconds=trainer.checking_seconds,
        **_of_checkpoint_hook(trainer.message_hub.runtime_info),
    )
    checkpoint = dict(meta=plain(meta), state_dict=dict(trainer.detector.state_dict()))
    finite = all(tensor.sum().isfinite() for tensor in checkpoint["state_dict"].values())
    if not (finite or trainer.guarded):  # The guard never exports such a checkpoint.
        raise UserError(
            f"The stage '{trainer.stage.name}' diverged: its weights are not finite at iteration "
            f"{meta['iter']}. Lower its learning rate. The log is in {trainer.log_dir}."
        )
    if isinstance(trainer.model, Adapter):
        checkpoint["adapter"] = trainer.model.state_without_detector()
    if resumable:
        checkpoint["optimizer"] = plain(trainer.optim_wrapper.state_dict())
        # OneCycleLR's state holds a function, which can't be saved.
        checkpoint["param_schedulers"] = [
            {key: value for key, value in each.state_dict().items() if not callable(value)}
            for each in _schedulers(trainer)
        ]
    trainer.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    if not resumable:
        checkpoint.pop("ema_state_dict", None)
    return dict(apply_to(checkpoint, torch.is_tensor, Tensor.cpu))


def _schedulers(trainer: StageTrainer) -> list[Any]:
    schedulers = trainer.param_schedulers or []
    groups = schedulers.values() if isinstance(schedulers, dict) else [schedulers]
    return [scheduler for group in groups for scheduler in group]


def _of_checkpoint_hook(info: dict[str, Any]) -> dict[str, Any]:
    """What `CheckpointHook` remembers in the message hub."""
    return {key: info[key] for key in info if key.startswith(("keep_ckpt_ids", "best_"))}
