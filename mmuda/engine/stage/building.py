"""Build a stage's model and optimizers from its config."""

from typing import Any

from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.model import BaseTTAModel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmuda.checkpoint.weights import load_weights
from mmuda.config.files import plain
from mmuda.engine.stage.optim import build_synced_wrapper
from mmuda.errors import UserError
from mmuda.models import Adapter, convert_to_dss
from mmuda.models.dss import DSSConv
from mmuda.models.fast_path import speed_up


def build_model(stage: Any) -> nn.Module:
    """The detector, with DSS if the stage asks for it, inside the stage's adapter if it has one."""
    detector = MODELS.build(stage["model"])
    if stage.get("dss") is not None:
        convert_to_dss(detector.backbone, **stage["dss"])
    _check_dss_runs(detector, stage)
    if not stage.get("adapter"):
        return detector
    return MODELS.build(stage["adapter"], default_args=dict(detector=detector))


def build_for_inference(model: dict[str, Any], state: dict[str, Tensor], origin: object) -> Any:
    detector = revert_sync_batchnorm(MODELS.build(ConfigDict(plain(model))))
    load_weights(detector, state, origin)
    speed_up(detector.to(get_device()).eval())
    return detector


def detector_of(model: nn.Module) -> Any:
    if isinstance(model, BaseTTAModel):
        return model.module
    return model.detector if isinstance(model, Adapter) else model


def build_optimizers(model: nn.Module, cfg: dict[str, Any]) -> OptimWrapper:
    if not isinstance(model, Adapter):
        return build_synced_wrapper(model, cfg)
    parts = model.optimized_parts()
    if cfg.keys() != parts.keys():
        raise ValueError(f"optim_wrapper has {list(cfg)}, but must have {list(parts)}")
    # An adaptation loop accumulates by itself, within an iteration.
    plainly = {name: dict(entry, accumulative_counts=1) for name, entry in cfg.items()}
    return OptimWrapperDict(
        **{name: build_synced_wrapper(parts[name], plainly[name]) for name in parts}
    )


def _check_dss_runs(detector: nn.Module, stage: Any) -> None:
    modules = list(detector.modules())
    bypassed = (
        modules
        if stage.get("efficient_conv_bn_eval")
        else [
            module.conv
            for module in modules
            if getattr(module, "efficient_conv_bn_eval_forward", None)
        ]
    )
    if any(isinstance(module, DSSConv) for module in bypassed):
        raise UserError("efficient_conv_bn_eval would bypass DSS without a sign. Turn it off.")
