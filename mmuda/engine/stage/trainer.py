"""mmengine's runner, for one stage."""

import inspect
import logging
import time
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmdet.models import BaseDetector
from mmengine.device import get_device
from mmengine.dist import broadcast, master_only
from mmengine.evaluator import Evaluator
from mmengine.hooks import EMAHook
from mmengine.logging import MMLogger
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import BaseLoop, IterBasedTrainLoop, Runner
from torch import nn

from mmuda.checkpoint import init_weights, load_weights, read_checkpoint, write_checkpoint
from mmuda.config import plain, write_config
from mmuda.config.files import PrintedConfig
from mmuda.device import on_gpu
from mmuda.engine.stage.building import (
    accumulation_steps,
    build_model,
    build_optimizers,
    detector_of,
)
from mmuda.engine.stage.data_stream import DataStream, SupervisedLoader
from mmuda.engine.stage.optim import SyncedOptimWrapper
from mmuda.engine.stage.seeds import derive_seed
from mmuda.engine.stage.snapshots import restore_snapshot, take_snapshot
from mmuda.engine.stage.spec import StageSpec
from mmuda.errors import UserError
from mmuda.models.adapter import Adapter
from mmuda.models.dss import fold_scales
from mmuda.models.fast.speed_up import speed_up, use_library_ops

RUNNER_KEYS = frozenset(inspect.signature(Runner).parameters) - {"cfg", "experiment_name"}


class StageTrainer(Runner):
    """Trains one stage. Unlike mmengine's runner, it needs no DDP, loads weights strictly, and
    saves only tensors and plain values.

    Args:
        resume_from: A checkpoint of this stage, from which to continue.
        quiet: Whether to keep mmengine's log off the terminal.
    """

    _train_dataloader: Any
    _val_dataloader: Any

    def __init__(
        self, stage: StageSpec, resume_from: str | None = None, quiet: bool = False
    ) -> None:
        self.stage, self.quiet = stage, quiet
        self.streams: dict[str, DataStream] = {}
        self.earlier_seconds = 0.0  # What the stage took before it was resumed.
        self.checking_seconds = 0.0  # The part of its time that validation and the guard took.
        self.reused_seconds = 0.0  # What the work that it shares with other runs took them.
        self._began = time.monotonic()
        cfg = plain(stage.config) | dict(load_from=resume_from or stage.weights)
        cfg.update(work_dir=str(stage.folder), resume=resume_from is not None)
        # mmengine shares loggers, message hubs and visualizers among runners of the same name.
        name = f"{stage.name}_{uuid4().hex[:8]}"
        if cfg.get("visualizer"):
            cfg["visualizer"]["name"] = name
        config = PrintedConfig(cfg, format_python_code=False)
        arguments = {key: deepcopy(config[key]) for key in RUNNER_KEYS & cfg.keys()}
        super().__init__(**arguments, experiment_name=name, cfg=config)

    @property
    def detector(self) -> BaseDetector:
        return detector_of(self.model)

    @property
    def output_detector(self) -> BaseDetector:
        """The detector whose weights the stage saves: the EMA, if the stage keeps one."""
        averages = (hook.ema_model.module for hook in self.hooks if isinstance(hook, EMAHook))
        return next(averages, self.detector)

    @property
    def wrappers(self) -> list[SyncedOptimWrapper]:
        several = isinstance(self.optim_wrapper, OptimWrapperDict)
        return list(self.optim_wrapper.values()) if several else [self.optim_wrapper]

    @cached_property
    def accumulation_steps(self) -> int:
        return accumulation_steps(self.stage.config)

    @property
    def guarded(self) -> bool:
        return bool(self.stage.guard and self.stage.guard.acts)

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._began

    def autocast(self) -> AbstractContextManager[None]:
        """The stage's precision, which all of its optimizers share."""
        return self.wrappers[0].optim_context(self.model)

    def stop_diverged(self, reason: str) -> None:
        """End a stage that has gone wrong. The run goes on only if the guard has a fallback."""
        if not self.guarded:
            raise UserError(
                f"The stage '{self.stage.name}' diverged at iteration {self.iter + 1}: {reason}. "
                "Check those images' labels, or lower the stage's learning rate. Its last good "
                f"checkpoint, if it got that far, is in {self.work_dir}."
            )
        self.call_hook("after_divergence", reason=reason)

    def open_stream(self, name: str, loader: Any) -> DataStream:
        # With one seed for both domains, each scene would be paired with its own foggy copy.
        seed = (
            self.seed if name == "source" else derive_seed(self.seed, f"{name}/{self.stage.name}")
        )
        self.streams[name] = DataStream(self.build_dataloader(loader, seed), seed)
        return self.streams[name]

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, BaseLoop):
            return loop
        loader = self._train_dataloader
        self._train_dataloader = self.open_stream("source", loader)
        built = super().build_train_loop(loop)
        self._train_dataloader = loader
        size, accumulated = loader.get("batch_size", 1), self.accumulation_steps
        self.logger.info(
            f"Global batch: {size * self.world_size * accumulated} images of each domain "
            f"({size} a batch x {self.world_size} ranks x {accumulated} accumulated)"
        )
        return built

    def build_val_loop(self, loop: Any) -> Any:
        if isinstance(self._val_dataloader, dict):  # Its workers must survive a signal too.
            loader = dict(self._val_dataloader, persistent_workers=False)
            self._val_dataloader = SupervisedLoader(self.build_dataloader(loader, self.seed))
        return super().build_val_loop(loop)

    def build_evaluator(self, evaluator: Any) -> Evaluator:
        """Ranks send each other their results. By default, mmengine passes them through files in
        the working directory, which other machines may not see."""
        built = super().build_evaluator(evaluator)
        for metric in built.metrics:
            if metric.collect_dir is None:
                metric.collect_device = "gpu"  # Despite its name, it works over gloo too.
        return built

    def _maybe_compile(self, target: str) -> None:
        """An adaptation stage has no `train_step`, so its networks are compiled one by one."""
        options = self.cfg.get("compile")
        if target != "train_step" or not isinstance(self.model, Adapter):
            super()._maybe_compile(target)
        elif options is not None and options is not False:
            self.model.compile_networks(**({} if options is True else options))

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: Any = None) -> None:
        """A method's global batch includes accumulated batches. mmdet's leaves them out."""
        if self.cfg.get("method") and "base_batch_size" in (auto_scale_lr or {}):
            base = auto_scale_lr["base_batch_size"] / self.accumulation_steps
            auto_scale_lr = dict(auto_scale_lr, base_batch_size=base)
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        if self.quiet:
            logger.handlers[0].setLevel(logging.ERROR)  # The log file still gets everything.
        return logger

    def build_model(self, model: Any) -> nn.Module:
        return build_model(self.stage.config)

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        model = model.to(get_device())
        if not (self.world_size > 1 and on_gpu()):
            model = revert_sync_batchnorm(model)
        elif self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        if self.cfg.get("fast_path", True):
            speed_up(model, fold=not self.cfg.get("efficient_conv_bn_eval"))
        else:
            use_library_ops(model)
        return model

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        return build_optimizers(self.model, plain(optim_wrapper))

    @master_only
    def dump_config(self) -> None:
        write_config(Path(self.log_dir, "stage.py"), self.cfg)

    def _init_model_weights(self) -> None:
        init_weights(self.detector, self.stage.fresh_weights)
        for tensor in self.model.state_dict().values():
            broadcast(tensor)

    def load_or_resume(self) -> None:
        if self._load_from:
            checkpoint = read_checkpoint(self._load_from)
            state = fold_scales(checkpoint["state_dict"], keep=self.detector.state_dict())
            checkpoint["state_dict"] = state
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            load_weights(self.detector, state, self._load_from, self.stage.fresh_weights)
            self.logger.info(f"Loaded {self._load_from}")
            if self._resume:
                restore_snapshot(self, checkpoint)
            elif isinstance(self.model, Adapter):
                self.model.start_from(checkpoint.get("adapter", {}))
        if isinstance(self.train_loop, IterBasedTrainLoop):
            # mmengine skips one batch for each finished iteration, but our stream has already
            # moved on. So it gets placeholders to skip.
            blanks = repeat(None, self.iter)
            self.train_loop.dataloader_iterator = chain(blanks, self.streams["source"].forever())
            self.logger.addFilter(lambda record: "Advance dataloader" not in str(record.msg))

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *_: Any, **options: Any) -> None:
        checkpoint = take_snapshot(self, options.get("save_optimizer", True), options.get("meta"))
        write_checkpoint(Path(out_dir, filename), checkpoint)
