"""Turn a run's config into one ordinary mmengine config for each stage."""

import re
from collections.abc import Mapping
from typing import Any

from mmuda.config import Settings, merged, override, plain, short_type, walk
from mmuda.config.data import target_dataloader
from mmuda.engine.stage.kinds import STAGE_KINDS, kind_of
from mmuda.engine.stage.seeds import derive_seed
from mmuda.engine.stage.spec import SOURCE
from mmuda.engine.stage.trainer import RUNNER_KEYS
from mmuda.errors import UserError, some_of

# How a run is launched, as opposed to what it computes.
LAUNCH_KEYS = frozenset({"launcher", "resume", "reuse_dir", "work_dir"})
# Keys that hold for the whole run, so that no stage can set them.
_RUN_KEYS = LAUNCH_KEYS | {"method", "select", "stages", "stretch_contrast", "weights", "load_from"}
_RUN_KEYS |= {"custom_imports", "default_scope", "env_cfg", "randomness", "find_unused_parameters"}
_RUN_KEYS |= {"compile", "fast_path", "sync_bn", "test_cfg", "test_dataloader", "test_evaluator"}
# Keys of the top level that a stage inherits, and can override.
_INHERITED_KEYS = RUNNER_KEYS - _RUN_KEYS - {"data_preprocessor"}
_INHERITED_KEYS |= {"dss", "fresh_weights", "guard", "target_dataset"}
_INHERITED_KEYS |= {"activation_checkpointing", "efficient_conv_bn_eval"}
TOP_LEVEL_KEYS = _RUN_KEYS | _INHERITED_KEYS
_SOURCE_ONLY = ("custom_hooks", "fresh_weights", "optim_wrapper", "param_scheduler", "train_cfg")
# A source stage with these settings only scores and passes on the weights that it loads.
UNTRAINED = dict.fromkeys(("custom_hooks", "param_scheduler")) | dict(
    train_cfg=dict(type="IterBasedTrainLoop", max_iters=0), fresh_weights=()
)
_STEERED_BY_VALIDATION = ("EarlyStoppingHook", "ReduceOnPlateau")
_POINTS_PER_CURVE = 40
AMP = "AmpOptimWrapper"


def stage_keys() -> list[str]:
    consumer_keys = (kind.consumer_key for kind in STAGE_KINDS.values())
    return sorted({*_INHERITED_KEYS, "adapter", "added_hooks", *STAGE_KINDS, *consumer_keys})


def apply_options(cfg: Settings, options: Mapping[str, Any] | None) -> None:
    """Apply `--cfg-options`. A misspelt key is an error."""
    known = TOP_LEVEL_KEYS | cfg.keys()
    if unknown := [key for key in options or {} if key.partition(".")[0] not in known]:
        raise UserError(
            f"--cfg-options {some_of(unknown)}: the config has no such key. "
            f"It has {some_of(sorted(cfg.keys()), 40)}."
        )
    override(cfg, options or {})


def stage_entries(cfg: Settings) -> dict[str, Settings]:
    """The entries of `stages` in running order: the source stage, data stages, and the others.

    A plain mmdet config is one source stage.
    """
    listed = cfg.get("stages") or {SOURCE: {}}
    entries = {name: entry for name, entry in listed.items() if entry is not None}
    for name, entry in entries.items():
        if unknown := entry.keys() - stage_keys():
            raise UserError(
                f"stages.{name} has the unknown key {some_of(unknown)}. "
                f"A stage can set {some_of(stage_keys(), 30)}."
            )
        complete = {"adapter", "optim_wrapper", "train_cfg"} <= entry.keys()
        if name != SOURCE and not (complete and re.fullmatch(r"[\w-]+", name)):
            raise UserError(
                f"'{name}' is not a stage of this method ({some_of(listed.keys() - {name})}). "
                "A new stage needs a plain name, an adapter, an optim_wrapper and a train_cfg."
            )
    if not entries:
        raise UserError("Every stage is set to None. Keep at least one.")
    order = sorted(
        entries, key=lambda name: (name != SOURCE, kind_of(entries[name]).trains_detector)
    )
    return {name: entries[name] for name in order}


def model_of_stage(cfg: Settings, name: str | None) -> Settings:
    """The detector's config in the stage `name` or, if there is no such stage, in the last."""
    entries = stage_entries(cfg)
    entry = entries[name] if name in entries else list(entries.values())[-1]
    if not kind_of(entry).trains_detector:
        raise UserError(f"The stage '{name}' has a model of its own. Export it, and use `eval`.")
    return _stage_model(cfg, entry)


def stage_config(cfg: Settings, name: str, entry: Settings) -> Settings:
    """The top level of `cfg`, overridden by the stage's `entry`."""
    inherited = {key: value for key, value in plain(cfg).items() if key != "stages"}
    if name != SOURCE:
        inherited = {key: value for key, value in inherited.items() if key not in _SOURCE_ONLY}
        _count_in_iterations(inherited)
    config = merged(inherited, entry) | dict(model=_stage_model(cfg, entry))
    for node in walk(config):
        node.pop("_delete_", None)
    _add_hooks(config)
    if name != SOURCE:
        _prepare_adaptation(config, name, cfg.get("optim_wrapper", {}))
    elif cfg.get("weights"):
        config.update(plain(UNTRAINED))
    if (run_wrapper := cfg.get("optim_wrapper") or {}).get("type") == AMP:
        for node in walk(config["optim_wrapper"]):
            if "optimizer" in node:
                node.update(type=AMP, dtype=run_wrapper.get("dtype"))
    if not config.get("val_dataloader"):
        config.update(val_cfg=None, val_evaluator=None)
    for node in walk(config if cfg.get("target_dataset") else None):
        if str(node.get("type")).startswith(_STEERED_BY_VALIDATION):
            raise UserError(f"{node['type']} would let target labels steer the run. Remove it.")
    _log_for_curves(config)
    return config | dict(test_cfg=None, test_dataloader=None, test_evaluator=None)


def _stage_model(cfg: Settings, entry: Settings) -> Settings:
    """A type that wraps the detector asks for the detector's own with `detector_type=None`."""
    base = cfg["model"]
    model: Settings = merged(dict(model=base), dict(model=entry.get("model", {})))["model"]
    if model.get("detector_type", "") is None:
        model["detector_type"] = base.get("detector_type", base["type"])
    return model


def _add_hooks(config: Settings) -> None:
    """`added_hooks` join the inherited `custom_hooks`. A stage keeps at most one EMA."""
    own = list(config.get("custom_hooks") or ())
    has_ema = any("EMAHook" in hook["type"] for hook in own)
    for hook in config.pop("added_hooks", None) or ():
        if not (has_ema and "EMAHook" in hook["type"]):
            config["custom_hooks"] = own = [*own, hook]


def _prepare_adaptation(config: Settings, name: str, source_optimizer: Settings) -> None:
    if not config.get("target_dataset"):
        raise UserError(
            f"The stage '{name}' needs target images. Set target_dataset.data_root=FOLDER."
        )
    config["target_dataloader"] = target_dataloader(config)
    config["randomness"]["seed"] = derive_seed(config["randomness"]["seed"], name)
    for part, wrapper in config["optim_wrapper"].items():
        if isinstance(wrapper, dict) and "like_source" in wrapper:
            like_source = plain(source_optimizer)
            like_source["optimizer"]["lr"] *= wrapper.pop("like_source")
            config["optim_wrapper"][part] = merged(like_source, wrapper)
    # This option traces the backbone, which hides it from taps. The fast path folds BN anyway.
    config.pop("efficient_conv_bn_eval", None)
    # This one names modules of the stage's model, which is now the adapter.
    if (names := config.pop("activation_checkpointing", None)) and kind_of(config).trains_detector:
        names = [names] if isinstance(names, str) else names
        inside = [f"detector.{name.removeprefix('detector.')}" for name in names]
        config["activation_checkpointing"] = inside


def _count_in_iterations(config: Settings) -> None:
    """Adaptation has no epochs, whatever the source's schedule has."""
    config["train_dataloader"]["sampler"] = dict(type="InfiniteSampler", shuffle=True)
    config["log_processor"] = dict(config.get("log_processor") or {}, by_epoch=False)
    hooks = config.setdefault("default_hooks", {})
    checkpoint = hooks.get("checkpoint", {})
    if checkpoint is not None and checkpoint.get("by_epoch", True):
        hooks["checkpoint"] = dict(
            type="CheckpointHook", by_epoch=False, interval=1000, max_keep_ckpts=2, save_last=False
        )
    if hooks.get("logger"):
        hooks["logger"]["log_metric_by_epoch"] = False


def _log_for_curves(config: Settings) -> None:
    """The report's curves need enough log entries, in a local file."""
    logger = (config.get("default_hooks") or {}).get("logger")
    if logger and (iters := config["train_cfg"].get("max_iters")):
        logger["interval"] = min(logger.get("interval", 10), max(iters // _POINTS_PER_CURVE, 1))
        if processor := config.get("log_processor"):
            processor["window_size"] = min(processor.get("window_size", 10), 2 * logger["interval"])
    if visualizer := config.get("visualizer"):
        backends = visualizer.get("vis_backends") or []
        backends = [backends] if isinstance(backends, dict) else backends
        if "LocalVisBackend" not in map(short_type, backends):
            visualizer["vis_backends"] = [*backends, dict(type="LocalVisBackend")]
