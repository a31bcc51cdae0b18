"""Write a finished run's report.html."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DATASETS

from mmuda import __version__
from mmuda.checkpoint.files import read_checkpoint
from mmuda.config.files import Settings, plain, read_config, short_type, walk
from mmuda.engine.hooks.progress import say
from mmuda.engine.run.data import leaves, target_leaf
from mmuda.engine.run.folder import FINAL_FILE, REPORT_FILE
from mmuda.engine.run.image_reading import UNUSUAL_IMAGES, exported_pipeline
from mmuda.engine.run.plan import SOURCE, is_auxiliary
from mmuda.engine.run.report_tables import (
    curves,
    guard_chart,
    overlaps,
    protocol,
    scores,
    translations,
)
from mmuda.files import write_text
from mmuda.inference.export import (
    CONFIG_FILE,
    LOADER_ADVICE,
    WEIGHTS_FILE,
    detector_config,
    palette,
)
from mmuda.models.dss import fold_scales
from mmuda.report.page import render_page
from mmuda.report.samples import Detector, compare

_POINTS_PER_CURVE = 40


def record_curves(stage: Settings) -> None:
    """Make a stage log often enough for a curve, and to a file, whatever other backends it has."""
    logger = (stage.get("default_hooks") or {}).get("logger")
    if logger and (iters := stage["train_cfg"].get("max_iters")):
        logger["interval"] = min(logger.get("interval", 10), max(iters // _POINTS_PER_CURVE, 1))
        if processor := stage.get("log_processor"):
            processor["window_size"] = min(processor.get("window_size", 10), 2 * logger["interval"])
    if visualizer := stage.get("visualizer"):
        backends = list(walk(visualizer.get("vis_backends")))
        if not any(short_type(backend) == "LocalVisBackend" for backend in backends):
            others = visualizer.get("vis_backends") or []
            others = [others] if isinstance(others, dict) else others
            visualizer["vis_backends"] = [*others, dict(type="LocalVisBackend")]


def write_run_report(
    folder: Path, cfg: Settings, stages: list[Settings], summary: Settings
) -> None:
    """Never raises: a part that fails is named, in the terminal and on the page, and left out."""
    failures: list[str] = []

    def attempt(part: str, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except Exception as error:
            failures.append(f"{part}: {type(error).__name__}: {error}")
            say(f"The report lacks {failures[-1]}\nThe detector is not affected.")
            return None

    def write() -> None:
        exported = plain(read_config(folder / CONFIG_FILE))
        data = attempt("its data sets", lambda: _open_data(cfg, exported)) or {}
        parts: dict[str, tuple[str, Callable[[], Any]]] = dict(
            protocol=(
                "the protocol",
                lambda: protocol(cfg, exported, data, summary),
            ),
            overlaps=("the check of val", lambda: overlaps(data)),
            scores=("the scores", lambda: scores(stages, summary)),
            curves=("the curves", lambda: curves(stages)),
            guard_chart=("the guard's ratings", lambda: guard_chart(summary)),
            translations=("the translations", lambda: translations(stages)),
            samples=("the pictures", lambda: _samples(folder, cfg, stages, exported, data)),
        )
        page = render_page(
            **{key: attempt(*part) for key, part in parts.items()},
            name=folder.resolve().name,
            summary=summary,
            colours=palette(len(summary["classes"])),
            unusual_images=exported.get(UNUSUAL_IMAGES),
            loader_advice=LOADER_ADVICE,
            needs_import=_needs_imports(exported),
            failures=failures,
            version=__version__,
        )
        write_text(folder / REPORT_FILE, page)

    with torch.random.fork_rng(devices=[]):  # Building a model draws its first weights.
        attempt("its page", write)


def _needs_imports(exported: Settings) -> bool:
    imports = exported.get("custom_imports")
    return bool(imports and not imports.get("allow_failed_imports"))


def _open_data(cfg: Settings, exported: Settings) -> dict[str, Any]:
    pipeline = exported_pipeline(exported)
    by_role = dict(
        source=leaves(cfg["train_dataloader"]),
        target=[target_leaf(cfg)] if cfg.get("target_dataset") else [],
        val=leaves(cfg.get("val_dataloader")),
    )
    return {
        role: DATASETS.build(plain(found[0] | dict(pipeline=pipeline)))
        for role, found in by_role.items()
        if found
    }


def _samples(
    folder: Path, cfg: Settings, stages: list[Settings], exported: Settings, data: dict[str, Any]
) -> Settings | None:
    if "target" not in data:
        return None
    after = read_checkpoint(folder / WEIGHTS_FILE)["state_dict"]
    before = _unadapted(cfg, stages, exported)
    if before and all(key in before[1] and after[key].equal(before[1][key]) for key in after):
        before = None
    return compare(before, (exported["model"], after), data["source"], data["target"])


def _unadapted(cfg: Settings, stages: list[Settings], exported: Settings) -> Detector | None:
    first = next(stage for stage in stages if not is_auxiliary(stage))
    if first["stage"] == SOURCE:
        path, config = str(Path(first["work_dir"], FINAL_FILE)), first["detector"]
    elif first.get("load_from"):
        path, config = first["load_from"], detector_config(cfg, exported["class_groups"])
    else:  # The run's one stage began at random.
        return None
    return config["model"], fold_scales(read_checkpoint(path)["state_dict"])
