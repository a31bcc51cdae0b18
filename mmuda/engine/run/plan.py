"""Parse a run's config into stage specs. This is the last place where a stage is a dict."""

from pathlib import Path

from mmengine.config import ConfigDict

from mmuda.config import Settings, target_dataset, without_pretrained
from mmuda.config.flips import flips_horizontally
from mmuda.engine.run.image_reading import use_detectors_pixels
from mmuda.engine.run.stage_configs import stage_config, stage_entries
from mmuda.engine.stage.kinds import STAGE_KINDS, kind_of
from mmuda.engine.stage.spec import FINAL_FILE, SOURCE, GuardSpec, StageSpec
from mmuda.errors import UserError
from mmuda.inference.spec import DetectorSpec


def plan_stages(cfg: Settings, detector: DetectorSpec) -> list[StageSpec]:
    """Each stage that trains the detector starts from the weights of the one before."""
    if cfg.get("select", "last") not in ("guard", "last", "watch"):
        raise UserError(f"select is '{cfg['select']}'. Set it to 'guard', 'last' or 'watch'.")
    configs = {name: stage_config(cfg, name, entry) for name, entry in stage_entries(cfg).items()}
    for name, config in configs.items():
        # A plain mmdet config keeps mmdet's layout, with no subfolder.
        config["work_dir"] = str(Path(cfg["work_dir"], name if cfg.get("stages") else ""))
    outputs = {name: kind_of(each).configure(each, detector) for name, each in configs.items()}
    for config in configs.values():
        _connect_data(config, configs, detector.classes)
        use_detectors_pixels(config, detector.stretch_contrast, bool(detector.unusual_images))

    stages, weights = [], cfg.get("load_from")
    unadapted = (detector, weights) if weights else None  # What adaptation begins with.
    for name, config in configs.items():
        kind, folder, output = kind_of(config), Path(config["work_dir"]), outputs[name]
        start = guard = None
        if kind.trains_detector and output:
            start = (cfg.get("weights") if name == SOURCE else None) or weights
            weights = str(folder / FINAL_FILE)
            if name == SOURCE or not unadapted:
                unadapted = output, weights
            else:
                guard = _guard_spec(config, *unadapted)
        if start:
            without_pretrained(config["model"])
        reuse_dir = Path(cfg["reuse_dir"]) if cfg.get("reuse_dir") else None
        stages.append(
            StageSpec(name, kind, folder, ConfigDict(config), output, start, guard, reuse_dir)
        )
    return stages


def _connect_data(config: Settings, configs: dict[str, Settings], classes: list[str]) -> None:
    for key, kind in STAGE_KINDS.items():
        if config.get(kind.consumer_key):
            producers = {name: each for name, each in configs.items() if each.get(key)}
            kind.connect(config, producers, classes)


def _guard_spec(config: Settings, unadapted: DetectorSpec, weights: str) -> GuardSpec | None:
    if (select := config.get("select", "last")) == "last":
        return None
    options = config.get("guard") or {}
    if options.keys() - {"images", "checks"} or min(options.values(), default=1) < 1:
        raise UserError(f"guard is {options}. It takes `images` and `checks`, from 1 up.")
    dataset = dict(target_dataset(config), pipeline=unadapted.exact_pipeline, test_mode=True)
    flip = flips_horizontally(config)
    return GuardSpec(dataset, unadapted, weights, flip, acts=select == "guard", **options)
