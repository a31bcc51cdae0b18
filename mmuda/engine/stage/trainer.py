"""mmengine's runner, for one stage."""

import logging
import time
from copy import deepcopy
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.device import get_device
from mmengine.dist import broadcast, master_only
from mmengine.evaluator import Evaluator
from mmengine.hooks import EMAHook
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import BaseLoop, IterBasedTrainLoop, Runner
from torch import Tensor, nn

from mmuda.checkpoint.files import read_checkpoint, write_checkpoint
from mmuda.checkpoint.weights import init_weights, load_weights
from mmuda.config.files import PrintedConfig, plain, write_config
from mmuda.device import on_gpu
from mmuda.engine.hooks.training import FixedWeightsHook
from mmuda.engine.run.plan import batches_per_update
from mmuda.engine.stage.building import build_model, build_optimizers, detector_of
from mmuda.engine.stage.data_stream import DataStream
from mmuda.engine.stage.seeds import derive_seed
from mmuda.engine.stage.snapshots import continue_from, snapshot
from mmuda.engine.workers import SupervisedLoader
from mmuda.errors import UserError
from mmuda.models import Adapter
from mmuda.models.dss import fold_scales
from mmuda.models.fast_path import speed_up, use_library_ops


class StageRunner(Runner):
    """Runs on any device without DDP, loads strictly, and saves only tensors and plain values.

    A checkpoint's `state_dict` is always the plain detector's; the rest is under `adapter`.
    """

    @classmethod
    def from_cfg(cls, cfg: dict[str, Any]) -> StageRunner:
        # mmengine shares loggers, message hubs and visualizers among runners of the same name.
        name = f"{cfg['stage']}_{uuid4().hex[:8]}"
        cfg = dict(plain(cfg), experiment_name=name)
        if cfg.get("visualizer"):
            cfg["visualizer"]["name"] = name
        return super().from_cfg(PrintedConfig(cfg, format_python_code=False))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.streams: dict[str, DataStream] = {}
        self.guard: Any = None
        self._train_dataloader: Any
        self._val_dataloader: Any
        self.earlier_seconds = 0.0  # What the stage took before it was resumed.
        self.checking_seconds = 0.0  # Of all its time, that of validation and of the guard.
        self._began = time.monotonic()
        super().__init__(*args, **kwargs)
        self.register_hook(FixedWeightsHook())

    @property
    def detector(self) -> Any:
        return detector_of(self.model)

    @property
    def handed_on(self) -> Any:
        """The detector whose weights the stage saves: its average, if it keeps one."""
        averages = (hook.ema_model.module for hook in self.hooks if isinstance(hook, EMAHook))
        return next(averages, self.detector)

    @property
    def wrappers(self) -> list[Any]:
        several = isinstance(self.optim_wrapper, OptimWrapperDict)
        return list(self.optim_wrapper.values()) if several else [self.optim_wrapper]

    @cached_property
    def accumulated(self) -> int:
        return batches_per_update(self.cfg)

    @property
    def mid_update(self) -> bool:
        return not all(wrapper.should_update() for wrapper in self.wrappers)

    @property
    def guarded(self) -> bool:
        return bool(self.guard and self.guard.acts)

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._began

    def give_up(self, reason: str) -> None:
        """End a stage that has gone wrong. Only a guard has something to fall back on."""
        if not self.guarded:
            raise UserError(
                f"The stage '{self.cfg.stage}' diverged at iteration {self.iter + 1}: {reason}. "
                "Check those images' labels, or lower the stage's learning rate. Its last good "
                f"checkpoint, if it got that far, is in {self.work_dir}."
            )
        self.guard.stop(self, reason)

    def open_stream(self, name: str, loader: Any) -> DataStream:
        # Under the source's seed, a scene would always meet its own foggy copy.
        seed = self.seed if name == "source" else derive_seed(self.seed, f"{name}/{self.cfg.stage}")
        self.streams[name] = DataStream(self.build_dataloader(loader, seed), seed)
        return self.streams[name]

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, BaseLoop):
            return loop
        loader = self._train_dataloader
        self._train_dataloader = self.open_stream("source", loader)
        built = super().build_train_loop(loop)
        self._train_dataloader = loader
        size, accumulated = loader.get("batch_size", 1), self.accumulated
        self.logger.info(
            f"Global batch: {size * self.world_size * accumulated} images of each domain "
            f"({size} a batch x {self.world_size} ranks x {accumulated} accumulated)"
        )
        return built

    def build_val_loop(self, loop: Any) -> Any:
        if isinstance(self._val_dataloader, dict):  # Its workers, too, must outlast a signal.
            loader = self.build_dataloader(
                dict(self._val_dataloader, persistent_workers=False), self.seed
            )
            self._val_dataloader = SupervisedLoader(loader)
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
        """A method counts accumulated batches. A plain config scales as in mmdet, without."""
        if self.cfg.get("method") and "base_batch_size" in (auto_scale_lr or {}):
            base = auto_scale_lr["base_batch_size"] / self.accumulated
            auto_scale_lr = dict(auto_scale_lr, base_batch_size=base)
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def build_logger(self, *args: Any, **kwargs: Any) -> logging.Logger:
        logger = super().build_logger(*args, **kwargs)
        if self.cfg.get("quiet"):
            logger.handlers[0].setLevel(logging.ERROR)  # the terminal's; the file keeps it all
        return logger

    def build_model(self, model: Any) -> nn.Module:
        return build_model(deepcopy(self.cfg))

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
        init_weights(self.detector, self.cfg.get("fresh_weights", ()))
        for tensor in self.model.state_dict().values():
            broadcast(tensor)

    def load_or_resume(self) -> None:
        checkpoint = read_checkpoint(self._load_from) if self._load_from else None
        if checkpoint:
            state = fold_scales(checkpoint["state_dict"], keep=self.detector.state_dict())
            checkpoint["state_dict"] = state
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
            fresh = self.cfg.get("fresh_weights", ())
            load_weights(self.detector, state, self._load_from, fresh)
            self.logger.info(f"Loaded {self._load_from}")
            if self._resume:
                continue_from(self, checkpoint)
            elif isinstance(self.model, Adapter):
                self.model.take_over(checkpoint.get("adapter", {}))
        if isinstance(self.train_loop, IterBasedTrainLoop):
            # The loop throws one batch away per finished iteration. Let those be blanks.
            blanks = repeat(None, self.iter)
            self.train_loop.dataloader_iterator = chain(blanks, self.streams["source"].forever())
            self.logger.addFilter(lambda record: "Advance dataloader" not in str(record.msg))

    def adopt(self, state: dict[str, Tensor]) -> None:
        """Put these weights into the detector, and into its average."""
        for detector in (self.detector, self.handed_on):
            detector.load_state_dict(state)

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: Any = None,
        save_optimizer: bool = True,
        meta: dict[str, Any] | None = None,
        **_options: Any,
    ) -> None:
        write_checkpoint(
            Path(out_dir, filename), snapshot(self, resumable=save_optimizer, meta=meta)
        )
