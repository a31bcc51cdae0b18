"""Hooks that configs name, and that any method can use."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from mmengine.hooks import EMAHook, Hook
from mmengine.registry import HOOKS, MODELS
from torch.nn.modules.batchnorm import _BatchNorm

from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError
from mmuda.models import Adapter
from mmuda.models.gradient_reversal import GradientReversal


@HOOKS.register_module()
class FreezeHook(Hook):
    """Freezes the detector's weights whose names match a pattern, such as `backbone.conv1.*`.

    `norm_layers` freezes those of every BN layer too, whatever they are called.
    """

    def __init__(self, patterns: Sequence[str] = (), norm_layers: bool = False) -> None:
        self.patterns = patterns
        self.norm_layers = norm_layers

    def before_train(self, runner: StageTrainer) -> None:
        detector = runner.detector
        weights = dict(detector.named_parameters())
        for pattern in self.patterns:
            matches = [weights[name] for name in weights if fnmatchcase(name, pattern)]
            if not matches:
                raise UserError(f"FreezeHook: no weight's name matches '{pattern}'. Correct it.")
            for weight in matches:
                weight.requires_grad_(False)
        for module in detector.modules():
            if self.norm_layers and isinstance(module, _BatchNorm):
                module.requires_grad_(False)


@HOOKS.register_module()
class DetectorEMAHook(EMAHook):
    """mmengine's `EMAHook` on the detector alone: the EMA weights are validated and saved, and the
    next stage starts from them.

    `momentum` is the share of the newest weights, that is, 1 - decay.
    """

    def before_run(self, runner: StageTrainer) -> None:
        self.src_model = runner.detector
        self.ema_model = MODELS.build(self.ema_cfg, default_args=dict(model=self.src_model))
        if isinstance(runner.model, Adapter):
            runner.model.use_ema(self.ema_model.module)


@HOOKS.register_module()
class ReversalRampHook(Hook):
    """Scales reversed gradients by tanh(steepness * progress), since an untrained critic's gradient
    is noise. The default reaches one half after a ninth of the stage."""

    def __init__(self, steepness: float = 5.0) -> None:
        self.steepness = steepness

    def before_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        for module in runner.model.modules():
            if isinstance(module, GradientReversal):
                module.ramp = math.tanh(self.steepness * runner.iter / runner.max_iters)
