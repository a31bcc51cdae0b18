"""Build every stage's parts before the first one trains, so that a mistake costs seconds."""

import inspect
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import HOOKS, LOOPS
from torch.utils.data import DataLoader

from mmuda.checkpoint.files import classes_of, read_checkpoint
from mmuda.checkpoint.weights import init_weights, load_weights
from mmuda.config.files import plain
from mmuda.engine.hooks.progress import say
from mmuda.engine.run.plan import SOURCE
from mmuda.engine.stage.building import build_model, build_optimizers, detector_of
from mmuda.errors import UserError, some_of
from mmuda.models import convert_to_dss
from mmuda.models.adapter import TwoBackboneAdapter

_MMENGINE_LOADER_KEYS = {"num_batch_per_epoch", "disable_subprocess_warning"}


def check_stage(stage: dict[str, Any], classes: list[str], *, first: bool) -> None:
    """The starting weights of a model's `first` stage are fetched and checked too."""
    stage = ConfigDict(plain(stage))
    try:
        model = build_model(stage)
        build_optimizers(model, stage["optim_wrapper"])
        for hook in stage.get("custom_hooks") or ():
            HOOKS.build({key: value for key, value in hook.items() if key != "priority"})
        if not (stage["stage"] == SOURCE and stage.get("weights")):
            _check_loop(stage["train_cfg"])
        for loader in filter(None, (stage["train_dataloader"], stage.get("val_dataloader"))):
            options = {key: loader[key] for key in loader.keys() - _MMENGINE_LOADER_KEYS}
            inspect.signature(DataLoader.__init__).bind(None, **options)
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        raise UserError(f"The config of the stage '{stage['stage']}' is wrong: {error}") from error
    detector = detector_of(model)
    if stage.get("dss") is not None:
        converted, skipped = convert_to_dss(detector.backbone, **stage["dss"])  # only lists, now
        note = f"; skipped {some_of(skipped, 100)}, which aren't plain ones" if skipped else ""
        say(f"{stage['stage']}: DSS in {len(converted)} convolutions{note}")
    if not first:
        return
    if stage.get("labeller"):
        return _fetch_labeller(stage["stage"], detector)
    fresh = stage.get("fresh_weights", ())
    if origin := stage.get("load_from"):
        checkpoint = read_checkpoint(origin)
        load_weights(detector, checkpoint["state_dict"], origin, fresh)
        kept = stage.get("adapter") or stage.get("weights")
        if kept and classes_of(checkpoint) not in ([], classes):
            raise UserError(
                f"{origin} detects {some_of(classes_of(checkpoint))}, but the source's classes are "
                f"{some_of(classes)}. List the same classes, in the checkpoint's order."
            )
    elif isinstance(model, TwoBackboneAdapter):
        raise UserError(
            f"The stage '{stage['stage']}' adapts a trained detector, and there is none. "
            "Keep stages.source, or set load_from."
        )
    else:
        init_weights(detector, fresh)


def _fetch_labeller(name: str, labeller: Any) -> None:
    try:
        labeller.backbone.init_weights()
    except UserError as error:
        raise UserError(
            f"The labeller has no weights. {str(error).splitlines()[0]}\n"
            "To work offline, run `mmuda fetch` on a machine with a network and copy its Hugging "
            f"Face cache here, or give the file as --cfg-options stages.{name}.model.backbone."
            "weights=model.safetensors. --method mean-teacher needs no labeller."
        ) from error


def _check_loop(train_cfg: dict[str, Any]) -> None:
    if "type" in train_cfg:
        name = train_cfg.pop("type")
        with LOOPS.switch_scope_and_registry(train_cfg.pop("_scope_", None)) as registry:
            loop = registry.get(name)
        if loop is None:
            raise ValueError(f"there is no loop {name}")
        inspect.signature(loop).bind(runner=None, dataloader=None, **train_cfg)
    for key in ("max_iters", "max_epochs", "critic_steps", "rounds"):
        if train_cfg.get(key, 1) < 1:
            raise ValueError(f"{key} must be at least 1. To leave a stage out, set it to None.")
