"""Turn a run's config into one ordinary mmengine config per stage."""

import re
from typing import Any

from mmengine.config import Config

from mmuda.config.files import plain, walk
from mmuda.engine.run.data import target_dataloader
from mmuda.errors import UserError, some_of

SOURCE = "source"
STAGE_KEYS = frozenset(
    {
        "activation_checkpointing",
        "adapter",
        "added_hooks",
        "auto_scale_lr",
        "custom_hooks",
        "default_hooks",
        "domains",
        "dss",
        "efficient_conv_bn_eval",
        "fresh_weights",
        "guard",
        "labeller",
        "log_level",
        "log_processor",
        "model",
        "model_labels",
        "optim_wrapper",
        "param_scheduler",
        "target_dataset",
        "train_cfg",
        "train_dataloader",
        "translator",
        "val_cfg",
        "val_dataloader",
        "val_evaluator",
        "visualizer",
    }
)
# How a run is launched, as opposed to what it computes.
LAUNCH_KEYS = frozenset({"launcher", "resume", "reuse_dir", "work_dir"})
RUN_KEYS = (
    (STAGE_KEYS - {"adapter", "added_hooks", "domains", "labeller", "model_labels", "translator"})
    | LAUNCH_KEYS
    | {
        "compile",
        "custom_imports",
        "env_cfg",
        "fast_path",
        "find_unused_parameters",  # mmdet's, for DDP. Here every run allows them.
        "load_from",
        "method",
        "randomness",
        "select",
        "stages",
        "stretch_contrast",
        "sync_bn",
        "test_cfg",
        "test_dataloader",
        "test_evaluator",
        "weights",
    }
)
# A source stage that only scores and hands on the weights that it loads.
UNTRAINED = dict(
    train_cfg=dict(type="IterBasedTrainLoop", max_iters=0),
    param_scheduler=None,
    custom_hooks=None,
    fresh_weights=(),
)
_SOURCE_ONLY = ("custom_hooks", "fresh_weights", "optim_wrapper", "param_scheduler", "train_cfg")
_STEERED_BY_VALIDATION = ("EarlyStoppingHook", "ReduceOnPlateau")
_AMP = "AmpOptimWrapper"


def stage_entries(cfg: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The stages that run, in order: the source's, those that make data, and the others.

    A plain mmdet config is one source stage.
    """
    listed = cfg.get("stages") or {SOURCE: {}}
    entries = {name: entry for name, entry in listed.items() if entry is not None}
    for name, entry in entries.items():
        if unknown := entry.keys() - STAGE_KEYS:
            raise UserError(
                f"stages.{name} has the unknown key {some_of(unknown)}. "
                f"A stage can set {some_of(sorted(STAGE_KEYS), 30)}."
            )
        complete = {"adapter", "optim_wrapper", "train_cfg"} <= entry.keys()
        if name != SOURCE and not (complete and re.fullmatch(r"[\w-]+", name)):
            raise UserError(
                f"'{name}' is not a stage of this method ({some_of(listed.keys() - {name})}). "
                "A new stage needs a plain name, an adapter, an optim_wrapper and a train_cfg."
            )
    if not entries:
        raise UserError("Every stage is set to None. Keep at least one.")
    order = sorted(entries, key=lambda name: (name != SOURCE, not is_auxiliary(entries[name])))
    return {name: entries[name] for name in order}


def stage_configs(cfg: dict[str, Any]) -> list[dict[str, Any]]:
    stages = [_stage_config(cfg, name, entry) for name, entry in stage_entries(cfg).items()]
    if cfg.get("target_dataset"):
        for node in walk(stages):
            if str(node.get("type")).startswith(_STEERED_BY_VALIDATION):
                raise UserError(f"{node['type']} would let target labels steer the run. Remove it.")
    return stages


def model_of_stage(cfg: dict[str, Any], name: str | None) -> dict[str, Any]:
    """The detector's config in the stage `name` or, if there is no such stage, in the last."""
    entries = stage_entries(cfg)
    entry = entries[name] if name in entries else list(entries.values())[-1]
    if is_auxiliary(entry):
        raise UserError(f"The stage '{name}' has a model of its own. Export it, and use `eval`.")
    return _stage_model(cfg["model"], entry.get("model", {}))


def _stage_model(model: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A type that wraps the detector asks for the detector's own with `detector_type=None`."""
    both = (plain(dict(model=each)) for each in (changes, model))
    merged = plain(Config._merge_a_into_b(*both)["model"])
    if merged.get("detector_type", "") is None:
        merged["detector_type"] = model.get("detector_type", model["type"])
    return merged


def is_auxiliary(stage: dict[str, Any]) -> bool:
    """Whether a stage trains a model of its own, and leaves the run's detector alone."""
    return bool(stage.get("labeller") or stage.get("translator"))


def batches_per_update(stage: Any) -> int:
    return max(node.get("accumulative_counts", 1) for node in walk(stage["optim_wrapper"]))


def _stage_config(cfg: dict[str, Any], name: str, entry: dict[str, Any]) -> dict[str, Any]:
    inherited = {key: value for key, value in plain(cfg).items() if key != "stages"}
    if name != SOURCE:
        inherited = {key: value for key, value in inherited.items() if key not in _SOURCE_ONLY}
        _count_in_iterations(inherited)
    stage = plain(Config._merge_a_into_b(plain(entry), inherited)) | {"stage": name}
    stage["model"] = _stage_model(cfg["model"], entry.get("model", {}))
    for node in walk(stage):
        node.pop("_delete_", None)
    _add_hooks(stage)
    _point_into_adapter(stage)
    if name != SOURCE:
        stage["target_dataloader"] = target_dataloader(stage)
        for part, wrapper in stage["optim_wrapper"].items():
            if isinstance(wrapper, dict) and "like_source" in wrapper:
                stage["optim_wrapper"][part] = _like_source(cfg["optim_wrapper"], **wrapper)
    elif cfg.get("weights"):
        stage.update(plain(UNTRAINED))
    if (run_wrapper := cfg.get("optim_wrapper") or {}).get("type") == _AMP:
        for node in walk(stage["optim_wrapper"]):
            if "optimizer" in node:
                node.update(type=_AMP, dtype=run_wrapper.get("dtype"))
    if not stage.get("val_dataloader"):
        stage.update(val_cfg=None, val_evaluator=None)
    return stage | dict(test_cfg=None, test_dataloader=None, test_evaluator=None)


def _add_hooks(stage: dict[str, Any]) -> None:
    """`added_hooks` join the inherited `custom_hooks`, which a list there would replace."""
    own, added = list(stage.get("custom_hooks") or ()), stage.pop("added_hooks", None) or ()
    averaged = any("EMAHook" in hook["type"] for hook in own)
    if added:
        stage["custom_hooks"] = own + [
            h for h in added if not (averaged and "EMAHook" in h["type"])
        ]


def _point_into_adapter(stage: dict[str, Any]) -> None:
    """mmengine's two ways to save memory name modules of the stage's model, not the detector's."""
    if not stage.get("adapter"):
        return
    # It would trace the backbone, and no tap would see inside. The fast path folds BN anyway.
    stage.pop("efficient_conv_bn_eval", None)
    if (names := stage.pop("activation_checkpointing", None)) and not is_auxiliary(stage):
        names = [names] if isinstance(names, str) else names
        inside = [f"detector.{name.removeprefix('detector.')}" for name in names]
        stage["activation_checkpointing"] = inside


def _like_source(source: dict[str, Any], like_source: float, **own: Any) -> dict[str, Any]:
    """The source's optimizer, which suits the detector, at `like_source` times its rate."""
    wrapper = plain(source)
    wrapper["optimizer"]["lr"] *= like_source
    return plain(Config._merge_a_into_b(own, wrapper))


def _count_in_iterations(cfg: dict[str, Any]) -> None:
    """Adaptation has no epochs, whatever the source's schedule has."""
    cfg["train_dataloader"]["sampler"] = dict(type="InfiniteSampler", shuffle=True)
    cfg["log_processor"] = dict(cfg.get("log_processor") or {}, by_epoch=False)
    hooks = cfg.setdefault("default_hooks", {})
    checkpoint = hooks.get("checkpoint", {})
    if checkpoint is not None and checkpoint.get("by_epoch", True):
        hooks["checkpoint"] = dict(
            type="CheckpointHook", by_epoch=False, interval=1000, max_keep_ckpts=2, save_last=False
        )
    if hooks.get("logger"):
        hooks["logger"]["log_metric_by_epoch"] = False
