"""Gather the parts of a finished run's report.html."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS, MODELS
from tqdm import tqdm

from mmuda import __version__
from mmuda.checkpoint import read_checkpoint
from mmuda.config import Settings, describe_model, leaf_datasets, plain, target_dataset, walk
from mmuda.distributed import say
from mmuda.engine.run.data import describe_dataset, val_overlaps
from mmuda.engine.run.folder import REPORT_FILE
from mmuda.engine.stage.spec import SOURCE, StageResult, StageSpec
from mmuda.errors import some_of
from mmuda.files import write_text
from mmuda.inference.drawing import palette
from mmuda.inference.export import LOADER_ADVICE, WEIGHTS_FILE
from mmuda.inference.predictor import Predictor
from mmuda.inference.spec import DetectorSpec
from mmuda.models.dss import fold_scales
from mmuda.report.charts import Chart, line_chart, logged_scalars
from mmuda.report.page import render_page
from mmuda.report.samples import compare

_CLASS_PREFIX = "coco/ap50/"
_CLASSES_SHOWN = 300
_ROLES = dict(source="Source, labelled", target="Target, unlabelled", val="Val, only scored")


@dataclass(frozen=True)
class FinishedRun:
    cfg: Settings
    starting_detector: DetectorSpec
    exported: DetectorSpec
    stages: list[StageSpec]
    results: dict[str, StageResult]
    summary: dict[str, Any]

    @cached_property
    def datasets(self) -> dict[str, BaseDataset]:
        """The first data set of each role, under the test pipeline."""
        by_role = dict(
            source=leaf_datasets(self.cfg["train_dataloader"]),
            target=[target_dataset(self.cfg)] if self.cfg.get("target_dataset") else [],
            val=leaf_datasets(self.cfg.get("val_dataloader")),
        )
        testing = dict(pipeline=self.exported.exact_pipeline)
        return {
            role: DATASETS.build(plain(each[0] | testing)) for role, each in by_role.items() if each
        }


def write_run_report(run: FinishedRun) -> None:
    """Never raises: a part that fails is named, in the terminal and on the page, and left out."""
    failures: list[str] = []

    def attempt(make: Callable[[FinishedRun], Any]) -> Any:
        try:
            return make(run)
        except Exception as error:
            failures.append(
                f"the {make.__name__.replace('_', ' ')}: {type(error).__name__}: {error}"
            )
            say(f"The report lacks {failures[-1]}\nThe detector is not affected.")
            return None

    def page(run: FinishedRun) -> None:
        folder = Path(run.cfg["work_dir"])
        parts = (protocol, overlaps, scores, curves, guard_chart, translations, pictures)
        text = render_page(
            **{part.__name__: attempt(part) for part in parts},
            name=folder.resolve().name,
            summary=run.summary,
            detector=run.exported,
            colours=palette(len(run.exported.classes)),
            loader_advice=LOADER_ADVICE,
            failures=failures,
            version=__version__,
        )
        write_text(folder / REPORT_FILE, text)

    with torch.random.fork_rng(devices=[]):  # Building a model draws random weights.
        attempt(page)


def protocol(run: FinishedRun) -> dict[str, Any]:
    cfg, summary = run.cfg, run.summary
    rows = {"Method": summary["method"], "Detector": describe_model(run.exported.model)}
    pretrained = some_of(
        node["checkpoint"] for node in walk(cfg["model"]) if node.get("checkpoint")
    )
    rows["Starting weights"] = cfg.get("weights") or cfg.get("load_from") or pretrained or "random"
    if sides := run.exported.image_size:
        rows["Image size"] = f"up to {' by '.join(map(str, sides))} pixels"
    groups = (
        name if members in ([name], []) else f"{name} ({', '.join(members)})"
        for name, members in run.exported.class_groups
    )
    rows["Classes"] = some_of(groups, 40)
    rows |= {_ROLES[role]: describe_dataset(dataset) for role, dataset in run.datasets.items()}
    by_guard = "by the guard, without labels" if "guard" in summary else "the last one"
    return rows | {"Exported checkpoint": by_guard, "Seed": summary["seed"]}


def overlaps(run: FinishedRun) -> dict[str, int]:
    """How many val images each training set has too."""
    training = {role: [dataset] for role, dataset in run.datasets.items()}
    found = val_overlaps(training.pop("val", []), training)
    return {role: len(pairs) for role, pairs in found.items()}


def scores(run: FinishedRun) -> dict[str, Any]:
    """A row for each stage and, if the guard chose no stage's last checkpoint, one for that."""
    guard, rows = run.summary.get("guard"), list[dict[str, Any]]()
    for stage in run.stages:
        result, selected = run.results[stage.name], stage.name == run.summary["selected"]
        if selected and guard and guard["iter"] != result.iters:
            early = _row(stage, guard["iter"], guard["target_ap50"], result.best_metrics)
            rows.append(early | dict(time="", exported=True))
            selected = False
        last = _row(stage, result.iters, result.target_ap50, result.metrics)
        rows.append(last | dict(time=tqdm.format_interval(result.seconds), exported=selected))
    classes = [name for name in run.exported.classes if any(name in r["per_class"] for r in rows)]
    return dict(
        rows=rows,
        scored=any(row["ap50"] is not None for row in rows),
        before=next((row for row in rows if row["name"] == SOURCE), None),
        after=next((row for row in rows if row["exported"]), None),
        classes=classes[:_CLASSES_SHOWN],
        more_classes=len(classes[_CLASSES_SHOWN:]),
    )


def curves(run: FinishedRun) -> list[Chart]:
    charts = []
    for stage in run.stages:
        logged, adapter = logged_scalars(stage.folder), stage.config.get("adapter")
        critics = MODELS.get(adapter.type).pop_critic_curves(adapter, logged) if adapter else {}
        # A transformer logs losses for each of its layers, as in d0.loss_cls. Those go last.
        names = sorted((key for key in logged if "loss" in key), key=lambda key: key.count("."))
        charts.append(line_chart(f"{stage.name}: losses", {key: logged[key] for key in names[:8]}))
        charts.append(line_chart(f"{stage.name}: critic", critics))
    return list(filter(None, charts))


def guard_chart(run: FinishedRun) -> Chart | None:
    """The stages' scores end to end, from the unadapted detector's 0."""
    guard = run.summary.get("guard") or {}
    lines, exported, start = {}, 0, 0
    for name, result in run.results.items():
        if checks := [check for check in guard.get("ratings", ()) if check["stage"] == name]:
            points = [(start + c["iter"], c["rating"]) for c in checks if c["rating"] is not None]
            lines[name] = points if start else [(0, 0), *points]
            exported = start + guard["iter"] if name == guard["stage"] else exported
            start += result.iters
    title = "The guard's score; the unadapted detector's is 0"
    return line_chart(title, lines, "iteration of adaptation", marks={"exported": exported})


def translations(run: FinishedRun) -> list[dict[str, Any]]:
    return [group for stage in run.stages for group in stage.kind.report_pictures(stage)]


def pictures(run: FinishedRun) -> dict[str, Any] | None:
    if "target" not in run.datasets:
        return None
    exported = read_checkpoint(Path(run.cfg["work_dir"], WEIGHTS_FILE))["state_dict"]
    first = next(stage for stage in run.stages if stage.kind.trains_detector)
    before = None
    if weights := first.final_checkpoint if first.name == SOURCE else first.weights:
        state = fold_scales(read_checkpoint(weights)["state_dict"])
        spec = (first.name == SOURCE and first.detector) or run.starting_detector
        if not all(key in state and exported[key].equal(state[key]) for key in exported):
            before = Predictor.from_weights(spec.model, state, weights)
    after = Predictor.from_weights(run.exported.model, exported, WEIGHTS_FILE)
    return compare(before, after, run.datasets["source"], run.datasets["target"])


def _row(
    stage: StageSpec, iters: int, ap50: float | None, metrics: dict[str, float]
) -> dict[str, Any]:
    by_class = (key for key in metrics if key.startswith(_CLASS_PREFIX))
    per_class = {key.removeprefix(_CLASS_PREFIX): metrics[key] for key in by_class}
    row = dict(name=stage.name, iters=iters, auxiliary=not stage.kind.trains_detector)
    return row | dict(ap50=ap50, ap=metrics.get("coco/ap"), per_class=per_class)
