"""Link a run's stages: where each one works, whose weights it starts from, and what it reads."""

from pathlib import Path
from typing import Any

from mmuda.datasets.classes import ClassMap
from mmuda.engine.export import detector_config
from mmuda.engine.guard import DEFAULTS
from mmuda.engine.labelling import configure_labeller, teach
from mmuda.engine.plan import SOURCE, is_auxiliary, stage_configs
from mmuda.engine.reporting import record_curves
from mmuda.engine.run_data import target_leaf
from mmuda.engine.run_folder import FINAL_FILE
from mmuda.engine.seeds import derive_seed
from mmuda.engine.weights import without_pretrained
from mmuda.errors import UserError


def chained_stages(cfg: dict[str, Any], class_map: ClassMap) -> list[dict[str, Any]]:
    stages = stage_configs(cfg)
    weights, labeller = cfg.get("load_from"), None
    for stage in stages:
        name = stage["stage"]
        # A plain mmdet config keeps mmdet's layout, with no subfolder.
        stage["work_dir"] = str(Path(cfg["work_dir"], name if cfg.get("stages") else ""))
        if name != SOURCE:
            stage["randomness"]["seed"] = derive_seed(stage["randomness"]["seed"], name)
        exported = detector_config(cfg | {"model": stage["model"]}, class_map.groups)
        test_pipeline = exported["test_dataloader"]["dataset"]["pipeline"]
        if is_auxiliary(stage):
            configure_labeller(labeller := stage, class_map.names, exported)
            stage.update(load_from=None, dss=None, guard=None)
            exported = detector_config(stage | {"val_dataloader": None}, class_map.groups)
        else:
            stage["load_from"] = (cfg.get("weights") if name == SOURCE else None) or weights
            if stage["load_from"]:
                without_pretrained(stage["model"])
            stage["guard"] = _guard_settings(stage, test_pipeline)
            weights = str(Path(stage["work_dir"], FINAL_FILE))
        if stage.get("model_labels"):
            if labeller is None:
                raise UserError(
                    f"The stage '{name}' learns from a labeller, and none comes before it. "
                    f"Keep that stage, or set stages.{name}.model_labels=None."
                )
            teach(stage, labeller, class_map.names)
        stage["detector"] = exported
        record_curves(stage)
    return stages


def _guard_settings(stage: dict[str, Any], test_pipeline: Any) -> dict[str, Any] | None:
    select = stage.get("select", "last")
    if select not in ("guard", "last", "watch"):
        raise UserError(f"select is '{select}'. Set it to 'guard', 'last' or 'watch'.")
    if select == "last" or stage["stage"] == SOURCE or not stage["load_from"]:
        return None
    settings = DEFAULTS | (stage.get("guard") or {})
    if settings.keys() != DEFAULTS.keys() or min(settings.values()) < 1:
        raise UserError(f"guard is {stage['guard']}. It takes `images` and `checks`, from 1 up.")
    dataset = dict(target_leaf(stage), pipeline=test_pipeline, test_mode=True)
    return settings | dict(dataset=dataset, acts=select == "guard")
