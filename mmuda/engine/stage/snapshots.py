"""A running stage as a checkpoint, and back."""

from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop
from mmengine.utils import apply_to
from torch import Tensor

from mmuda.checkpoint.files import Checkpoint
from mmuda.config.files import plain
from mmuda.errors import UserError
from mmuda.models import Adapter

CHECKPOINT_FORMAT = 1


def continue_from(runner: Any, checkpoint: Checkpoint) -> None:
    if "optimizer" not in checkpoint:
        raise UserError(f"{runner._load_from} has no optimizer state. Use it as load_from.")
    if isinstance(runner.model, Adapter):
        runner.model.load_state_dict(checkpoint["adapter"], strict=False)
    meta, loop = checkpoint["meta"], runner.train_loop
    by_epoch = isinstance(loop, EpochBasedTrainLoop)
    loop._epoch, loop._iter = meta["epoch"], meta["iter"]
    for name, stream in runner.streams.items():
        if name in meta.get("streams", {}):
            stream.load_state_dict(meta["streams"][name])
        else:  # mmdet's checkpoints, and those of mmuda 0.1, don't say.
            stream.drawn = meta["epoch"] * len(stream) if by_epoch else meta["iter"]
        if by_epoch:  # Under another number of ranks, an epoch has another length.
            stream.drawn = max(stream.drawn, loop._epoch * len(stream))
            loop._iter = stream.drawn = min(stream.drawn, (loop._epoch + 1) * len(stream) - 1)
    runner.earlier_seconds = meta.get("seconds", 0.0)
    runner.checking_seconds = meta.get("checking_seconds", 0.0)
    runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    states = checkpoint.get("param_schedulers", [])
    for scheduler, state in zip(_schedulers(runner), states, strict=False):
        scheduler.load_state_dict(state)
    runner.message_hub.update_info_dict(_of_checkpoint_hook(meta))


def snapshot(runner: Any, *, resumable: bool, meta: dict[str, Any] | None = None) -> Checkpoint:
    meta = dict(
        {"epoch": runner.epoch, "iter": runner.iter, **(meta or {})},
        format=CHECKPOINT_FORMAT,
        stage=runner.cfg.stage,
        seed=runner.seed,
        dataset_meta=runner.train_dataloader.dataset.metainfo,
        detector=runner.cfg.detector,
        streams={name: stream.state_dict() for name, stream in runner.streams.items()},
        seconds=runner.seconds,
        checking_seconds=runner.checking_seconds,
        **_of_checkpoint_hook(runner.message_hub.runtime_info),
    )
    checkpoint = dict(meta=plain(meta), state_dict=dict(runner.detector.state_dict()))
    finite = all(tensor.sum().isfinite() for tensor in checkpoint["state_dict"].values())
    if not (finite or runner.guarded):  # A guard exports none that it hasn't rated.
        raise UserError(
            f"The stage '{runner.cfg.stage}' diverged: its weights are not finite at iteration "
            f"{meta['iter']}. Lower its learning rate. The log is in {runner.log_dir}."
        )
    if isinstance(runner.model, Adapter):
        checkpoint["adapter"] = runner.model.own_state()
    if resumable:
        checkpoint["optimizer"] = plain(runner.optim_wrapper.state_dict())
        checkpoint["param_schedulers"] = [  # OneCycleLR's state has one of its methods.
            {key: value for key, value in each.state_dict().items() if not callable(value)}
            for each in _schedulers(runner)
        ]
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    if not resumable:
        checkpoint.pop("ema_state_dict", None)
    return apply_to(checkpoint, torch.is_tensor, Tensor.cpu)


def _schedulers(runner: Any) -> list[Any]:
    schedulers = runner.param_schedulers or []
    if isinstance(schedulers, dict):
        return [scheduler for group in schedulers.values() for scheduler in group]
    return schedulers


def _of_checkpoint_hook(info: dict[str, Any]) -> dict[str, Any]:
    """What `CheckpointHook` remembers in the message hub."""
    return {key: info[key] for key in info if key.startswith(("keep_ckpt_ids", "best_"))}
