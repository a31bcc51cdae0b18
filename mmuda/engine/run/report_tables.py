"""The parts of the report that come from a run's config, results and logs."""

import json
from collections import defaultdict
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mmuda.config.files import Settings, short_type, walk
from mmuda.datasets.pixels import read_picture
from mmuda.engine.run.data import val_overlaps
from mmuda.engine.run.folder import RESULT_FILE, read_result
from mmuda.engine.run.plan import SOURCE, is_auxiliary
from mmuda.errors import some_of
from mmuda.inference.export import detector_sides
from mmuda.methods.translation.stage import copies_file
from mmuda.methods.translation.translator import SIDES
from mmuda.report.charts import line_chart
from mmuda.report.page import data_url

_CLASS_PREFIX = "coco/ap50/"
_CLASSES_SHOWN = 300
_COPIES_SHOWN = 2
_CRITIC_KEYS = ("distance", "loss_critic", "loss_alignment")


def protocol(
    cfg: Settings, exported: Settings, data: dict[str, Any], summary: Settings
) -> Settings:
    """`data` has the run's data sets by role."""
    model = exported["model"]
    backbone = " ".join(str(model["backbone"].get(key, "")) for key in ("type", "depth")).strip()
    rows = {"Method": summary["method"], "Detector": f"{short_type(model)} on {backbone}"}
    pretrained = [node["checkpoint"] for node in walk(cfg["model"]) if node.get("checkpoint")]
    rows["Starting weights"] = (
        cfg.get("weights") or cfg.get("load_from") or some_of(pretrained) or "random"
    )
    if sides := detector_sides(exported):
        rows["Image size"] = f"up to {' by '.join(map(str, sides))} pixels"
    groups = (
        name if members in ([name], []) else f"{name} ({', '.join(members)})"
        for name, members in exported["class_groups"]
    )
    rows["Classes"] = some_of(groups, 40)
    roles = dict(source="Source, labelled", target="Target, unlabelled", val="Val, only scored")
    for role, dataset in data.items():
        origin = getattr(dataset, "origin", None) or dataset.ann_file
        rows[roles[role]] = f"{getattr(dataset, 'image_count', len(dataset)):,} images in {origin}"
    by_guard = "by the guard, without labels" if "guard" in summary else "the last one"
    return rows | {"Exported checkpoint": by_guard, "Seed": summary["seed"]}


def overlaps(data: dict[str, Any]) -> dict[str, int]:
    """How many val files each training set has too. Whoever reads the scores needs to know."""
    training = {role: [dataset] for role, dataset in data.items()}
    found = val_overlaps(training.pop("val", []), training)
    return {role: len(pairs) for role, pairs in found.items()}


def scores(stages: list[Settings], summary: Settings) -> Settings:
    """A row for each stage and, if the guard chose no stage's last checkpoint, one for that."""
    guard = summary.get("guard")
    rows: list[Settings] = []
    for stage, line in zip(stages, summary["stages"], strict=True):
        result = read_result(Path(stage["work_dir"], RESULT_FILE)) or {}
        row = _row(line["name"], line["iters"], line["target_ap50"], result.get("metrics"))
        row.update(time=tqdm.format_interval(line["seconds"]), auxiliary=is_auxiliary(stage))
        if line["name"] == summary["selected"] and guard and guard["iter"] != line["iters"]:
            early = _row(
                row["name"], guard["iter"], guard["target_ap50"], result.get("best_metrics")
            )
            rows.append(early | dict(exported=True))
        else:
            row["exported"] = line["name"] == summary["selected"]
        rows.append(row)
    classes = [name for name in summary["classes"] if any(name in row["per_class"] for row in rows)]
    return dict(
        rows=rows,
        scored=any(row["ap50"] is not None for row in rows),
        before=next((row for row in rows if row["name"] == SOURCE), None),
        after=next((row for row in rows if row["exported"]), None),
        classes=classes[:_CLASSES_SHOWN],
        more_classes=len(classes[_CLASSES_SHOWN:]),
    )


def _row(name: str, iters: int, ap50: float | None, metrics: dict[str, float] | None) -> Settings:
    metrics = metrics or {}
    per_class = {
        key.removeprefix(_CLASS_PREFIX): value
        for key, value in metrics.items()
        if key.startswith(_CLASS_PREFIX)
    }
    row = dict(name=name, iters=iters, ap50=ap50, ap=metrics.get("coco/ap"), per_class=per_class)
    return row | dict(time="", auxiliary=False, exported=False)


def translations(stages: list[Settings]) -> list[Settings]:
    """A few copies of each side that a stage translated, with their originals."""
    shown = []
    for stage, side in product(stages, SIDES):
        file = copies_file(stage["work_dir"], side)
        if stage.get("translator") and (coco := read_result(file)):
            pairs = [
                dict(
                    name=Path(image["original"]).name,
                    score=image["score"],
                    original=data_url(read_picture(image["original"])),
                    translated=data_url(read_picture(file.with_suffix("") / image["file_name"])),
                )
                for image in coco["images"][:_COPIES_SHOWN]  # They are in random order.
            ]
            shown.append(dict(stage=stage["stage"], side=side, pairs=pairs))
    return shown


def curves(stages: list[Settings]) -> list[Settings]:
    charts = []
    for stage in stages:
        logged, name = _scalars(Path(stage["work_dir"])), stage["stage"]
        heads = (stage.get("adapter") or {}).get("heads", ())
        judging = {*_CRITIC_KEYS, "loss_consistency", *(f"loss_{head}" for head in heads)}
        if "distance" in logged:  # mmengine averages only what is called a loss.
            logged["distance"] = [(at, -loss) for at, loss in logged.pop("loss_critic", ())]
        critics = {key: logged[key] for key in logged if key in judging}
        losses = {key: logged[key] for key in logged if "loss" in key and key not in judging}
        # A transformer has a set of losses for each of its layers.
        losses = dict(sorted(losses.items(), key=lambda item: item[0].count("."))[:8])
        charts.append(line_chart(f"{name}: losses", losses, zero=True))
        charts.append(line_chart(f"{name}: critic", critics, zero=True))
    return list(filter(None, charts))


def guard_chart(summary: Settings) -> Settings | None:
    """The stages' ratings end to end, from the unadapted detector's 0."""
    guard = summary.get("guard") or {}
    lines, marks, start = {}, {}, 0
    for stage in summary["stages"]:
        ratings = [entry for entry in guard.get("ratings", ()) if entry["stage"] == stage["name"]]
        if ratings:
            rated = [(start + e["iter"], e["rating"]) for e in ratings if e["rating"] is not None]
            lines[stage["name"]] = rated if start else [(0, 0), *rated]
            if stage["name"] == guard["stage"]:
                marks["exported"] = start + guard["iter"]
            start += stage["iters"]
    title = "The guard's rating; the unadapted detector's is 0"
    marks = marks or {"exported": 0}
    return line_chart(title, lines, "iteration of adaptation", marks=marks, zero=True)


def _scalars(folder: Path) -> dict[str, list[tuple[float, float]]]:
    """A resumed stage has a log for each start, and the later one holds."""
    logged: dict[str, dict[int, float]] = defaultdict(dict)
    for log in sorted(folder.glob("*/vis_data/scalars.json")):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # a line that a kill cut short
                entry = json.loads(line)
                for key, value in entry.items():
                    if "iter" in entry and isinstance(value, int | float):  # Val's have no `iter`.
                        logged[key][entry["iter"]] = value
    return {key: sorted(values.items()) for key, values in logged.items()}
