"""Build a stage's model and optimizers from its config."""

from copy import deepcopy

from mmdet.models import BaseDetector
from mmengine.config import ConfigDict
from mmengine.model import BaseTTAModel
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.registry import MODELS
from torch import nn

from mmuda.config import Settings, walk
from mmuda.engine.stage.optim import build_synced_wrapper
from mmuda.models.adapter import Adapter
from mmuda.models.dss import check_dss_is_not_bypassed, convert_to_dss


def build_model(config: ConfigDict) -> nn.Module:
    """The detector, with DSS if the stage asks for it, inside the stage's adapter if it has one."""
    config = deepcopy(config)  # mmdet's constructors change their arguments.
    model: nn.Module = MODELS.build(config.model)
    if config.get("dss") is not None:
        convert_to_dss(model.get_submodule("backbone"), **config.dss)
    check_dss_is_not_bypassed(model, folds_all=bool(config.get("efficient_conv_bn_eval")))
    if config.get("adapter"):
        model = MODELS.build(config.adapter, default_args=dict(detector=model))
    return model


def detector_of(model: nn.Module) -> BaseDetector:
    if isinstance(model, BaseTTAModel):
        return model.module
    return model.detector if isinstance(model, Adapter) else model


def build_optimizers(model: nn.Module, cfg: Settings) -> OptimWrapper:
    if not isinstance(model, Adapter):
        return build_synced_wrapper(model, cfg)
    parts = model.optimized_parts()
    if cfg.keys() != parts.keys():
        raise ValueError(f"optim_wrapper has {list(cfg)}, but must have {list(parts)}")
    # An adaptation loop accumulates gradients by itself, within an iteration.
    cfg = {name: dict(entry, accumulative_counts=1) for name, entry in cfg.items()}
    return OptimWrapperDict(
        **{name: build_synced_wrapper(parts[name], cfg[name]) for name in parts}
    )


def accumulation_steps(config: Settings) -> int:
    """How many batches each optimizer step accumulates."""
    return max(int(node.get("accumulative_counts", 1)) for node in walk(config["optim_wrapper"]))
