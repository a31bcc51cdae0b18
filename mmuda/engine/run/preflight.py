"""Build every stage's parts before the first one trains, so that a mistake costs seconds."""

import inspect
from collections.abc import Sequence
from typing import Any

from mmengine.registry import HOOKS, LOOPS
from torch import nn
from torch.utils.data import DataLoader

from mmuda.config import plain
from mmuda.distributed import say
from mmuda.engine.stage.building import build_model, build_optimizers, detector_of
from mmuda.engine.stage.spec import SOURCE, StageResult, StageSpec
from mmuda.errors import UserError, some_of
from mmuda.models.dss import convert_to_dss

_MMENGINE_LOADER_KEYS = {"num_batch_per_epoch", "disable_subprocess_warning"}


def check_stages(stages: Sequence[StageSpec], classes: list[str]) -> None:
    first = next(stage for stage in stages if stage.kind.trains_detector)
    for stage in stages:
        try:
            model = build_parts(stage)
        except (KeyError, TypeError, ValueError, AssertionError) as error:
            raise UserError(f"The config of the stage '{stage.name}' is wrong: {error}") from error
        if stage.config.get("dss") is not None:  # Converting again only lists the layers.
            converted, skipped = convert_to_dss(detector_of(model).backbone, **stage.config.dss)
            note = f"; skipped {some_of(skipped, 100)}, which aren't plain ones" if skipped else ""
            say(f"{stage.name}: DSS in {len(converted)} convolutions{note}")
        # The other stages start from weights that don't exist yet.
        starts_afresh = stage is first or not stage.kind.trains_detector
        if starts_afresh and not StageResult.read(stage.folder):
            stage.kind.check(stage, model, classes)


def build_parts(stage: StageSpec) -> nn.Module:
    config, model = plain(stage.config), build_model(stage.config)
    build_optimizers(model, config["optim_wrapper"])
    for hook in config.get("custom_hooks") or ():
        HOOKS.build({key: value for key, value in hook.items() if key != "priority"})
    if not (stage.name == SOURCE and config.get("weights")):
        _check_loop(model, **config["train_cfg"])
    for loader in filter(None, (config["train_dataloader"], config.get("val_dataloader"))):
        options = {key: loader[key] for key in loader.keys() - _MMENGINE_LOADER_KEYS}
        inspect.signature(DataLoader.__init__).bind(None, **options)
    return model


def _check_loop(
    model: nn.Module, type: str | None = None, _scope_: str | None = None, **options: Any
) -> None:
    with LOOPS.switch_scope_and_registry(_scope_) as registry:
        loop = type and registry.get(type)
    if type and loop is None:
        raise ValueError(f"there is no loop {type}")
    if loop:
        inspect.signature(loop).bind(runner=None, dataloader=None, **options)
    for method in getattr(loop, "adapter_methods", ()):
        if not hasattr(model, method):
            raise ValueError(f"train_cfg's {type} calls `{method}`, which the adapter lacks")
    for key in ("max_iters", "max_epochs", *getattr(loop, "positive_options", ())):
        if options.get(key, 1) < 1:
            raise ValueError(f"{key} must be at least 1. To leave a stage out, set it to None.")
