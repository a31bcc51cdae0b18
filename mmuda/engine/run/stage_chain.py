"""Link a run's stages: where each one works, whose weights it starts from, and what it reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mmuda.checkpoint.weights import without_pretrained
from mmuda.datasets.classes import ClassMap
from mmuda.engine.domains import mix_domains
from mmuda.engine.flips import flips_horizontally
from mmuda.engine.guard.hook import DEFAULTS
from mmuda.engine.run.data import target_leaf
from mmuda.engine.run.folder import FINAL_FILE
from mmuda.engine.run.image_reading import STRETCH_CONTRAST, read_as
from mmuda.engine.run.plan import SOURCE, stage_configs
from mmuda.engine.run.report import record_curves
from mmuda.engine.stage.seeds import derive_seed
from mmuda.errors import UserError
from mmuda.inference.export import detector_config, inference_pipeline
from mmuda.methods.self_training.labeller_stage import configure_labeller, teach, write_labels
from mmuda.methods.translation.stage import configure_translator, write_copies


class Auxiliary(NamedTuple):
    """A kind of stage that trains a model of its own, and leaves data for later stages."""

    configure: Callable[[dict[str, Any], list[str], dict[str, Any]], None]
    write: Callable[[Any], None]


_AUXILIARY = dict(
    labeller=Auxiliary(configure_labeller, write_labels),
    translator=Auxiliary(configure_translator, write_copies),
)


def auxiliary_kind(stage: dict[str, Any]) -> Auxiliary | None:
    return next((kind for key, kind in _AUXILIARY.items() if stage.get(key)), None)


def chained_stages(cfg: dict[str, Any], class_map: ClassMap) -> list[dict[str, Any]]:
    detector = detector_config(cfg, class_map.groups)
    stages = stage_configs(cfg | {STRETCH_CONTRAST: detector[STRETCH_CONTRAST]})
    # The detector that the next stage starts from, and the one that adaptation began with.
    model, weights = detector["model"], cfg.get("load_from")
    unadapted = None
    for index, stage in enumerate(stages):
        name = stage["stage"]
        stage["run_dir"] = cfg["work_dir"]
        # A plain mmdet config keeps mmdet's layout, with no subfolder.
        stage["work_dir"] = str(Path(cfg["work_dir"], name if cfg.get("stages") else ""))
        if name != SOURCE:
            stage["randomness"]["seed"] = derive_seed(stage["randomness"]["seed"], name)
        if kind := auxiliary_kind(stage):
            kind.configure(stage, class_map.names, detector)
            stage.update(load_from=None, dss=None, guard=None)
        else:
            stage["detector"] = detector_config(cfg | {"model": stage["model"]}, class_map.groups)
            stage["load_from"] = (cfg.get("weights") if name == SOURCE else None) or weights
            if stage["load_from"]:
                without_pretrained(stage["model"])
            if not unadapted and name != SOURCE and weights:
                unadapted = dict(model=model, checkpoint=weights)
            stage["guard"] = _guard_settings(stage, unadapted)
            model, weights = stage["detector"]["model"], str(Path(stage["work_dir"], FINAL_FILE))
        _connect_data(stage, stages[:index], class_map.names)
        read_as(stage, detector)
        record_curves(stage)
    return stages


def _connect_data(stage: dict[str, Any], earlier: list[dict[str, Any]], classes: list[str]) -> None:
    name = stage["stage"]
    if stage.get("model_labels"):
        if not (labellers := [each for each in earlier if each.get("labeller")]):
            raise UserError(
                f"The stage '{name}' learns from a labeller, and the run has none. "
                f"Keep that stage, or set stages.{name}.model_labels=None."
            )
        teach(stage, labellers[-1], classes)
    if stage.get("domains"):
        translators = {each["stage"]: each for each in earlier if each.get("translator")}
        mix_domains(stage, translators, classes)


def _guard_settings(stage: dict[str, Any], unadapted: Any) -> dict[str, Any] | None:
    select = stage.get("select", "last")
    if select not in ("guard", "last", "watch"):
        raise UserError(f"select is '{select}'. Set it to 'guard', 'last' or 'watch'.")
    if select == "last" or not unadapted:
        return None
    settings = DEFAULTS | (stage.get("guard") or {})
    if settings.keys() != DEFAULTS.keys() or min(settings.values()) < 1:
        raise UserError(f"guard is {stage['guard']}. It takes `images` and `checks`, from 1 up.")
    pipeline = inference_pipeline(stage["detector"])
    return settings | dict(
        dataset=dict(target_leaf(stage), pipeline=pipeline, test_mode=True),
        unadapted=unadapted,
        flip=flips_horizontally(stage),
        acts=select == "guard",
    )
