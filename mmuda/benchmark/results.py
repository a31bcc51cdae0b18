"""Gather what a benchmark's runs left in their folders."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from mmuda.benchmark.suite import MACHINE_FILE, Job
from mmuda.config import describe_model, leaf_datasets, read_config
from mmuda.engine.run.folder import RunFolder, as_json
from mmuda.engine.stage.spec import SOURCE, StageResult
from mmuda.errors import UserError, some_of
from mmuda.files import read_json_if_present

RESULTS_FORMAT = 1
Entry = dict[str, Any]


def is_finished(job: Job, out: Path) -> bool:
    """A run with other settings doesn't count. Started again, it says how they differ."""
    run = RunFolder(job.folder(out))
    asked = read_json_if_present(run.request) or {}
    same = {key: asked.get(key) for key in job.request} == as_json(job.request)
    return same and run.summary.exists()


def check_replaceable(out: Path) -> None:
    """An earlier benchmark's results may be replaced. Other files of those names may not."""
    taken = [path for kind in ("json", "md", "png") if (path := out / f"results.{kind}").exists()]
    stored = None
    with suppress(ValueError):
        stored = read_json_if_present(out / "results.json")
    if taken and not (isinstance(stored, dict) and {"format", "cells"} <= stored.keys()):
        raise UserError(f"{taken[0]} is not from an earlier benchmark. Choose another --out.")


def gather(jobs: list[Job], out: Path) -> Entry:
    finished = [job for job in jobs if is_finished(job, out)]
    runs = [_run(job, out) for job in finished]
    unfinished = [job for job in jobs if job not in finished]
    failed = [
        _name(job) | dict(reason=job.failure_file(out).read_text(), log=str(job.log(out)))
        for job in unfinished
        if job.failure_file(out).exists()
    ]
    cells = [
        _cell(runs, row, pair, planned=sum((job.row, job.pair) == (row, pair) for job in jobs))
        for row, pair in dict.fromkeys((job.row, job.pair) for job in jobs)
    ]
    firsts = {job.pair: job for job in reversed(finished) if not job.request["oracle"]}
    return dict(
        format=RESULTS_FORMAT,
        pairs={job.pair: None for job in jobs} | {p: _protocol(firsts[p], out) for p in firsts},
        machines=sorted({run["machine"] for run in runs}),
        cells=cells,
        runs=runs,
        failed=failed,
        not_run=[_name(job) for job in unfinished if not job.failure_file(out).exists()],
    )


def _name(job: Job) -> Entry:
    return dict(method=job.row, pair=job.pair, seed=job.seed)


def _run(job: Job, out: Path) -> Entry:
    folder = job.folder(out)
    summary = read_json_if_present(RunFolder(folder).summary) or {}
    stages = [*filter(None, (StageResult.read(folder / s["name"]) for s in summary["stages"]))]
    scored = [stage for stage in stages if stage.target_ap50 is not None]
    last = next(stage for stage in stages if stage.name == summary["selected"])
    advice = summary.get("guard_advice")
    checkpoints = [ap50 for stage in scored for _, ap50 in stage.scores]
    return _name(job) | dict(
        ap50=last.target_ap50,
        metrics=last.metrics,
        stages={stage.name: stage.target_ap50 for stage in scored},
        guard=advice and {key: advice[key] for key in ("stage", "iter", "reason")},
        guard_ap50=advice["target_ap50"] if advice else last.target_ap50,
        best_ap50=max(checkpoints) if job.request["audit_guard"] and advice else None,
        training_seconds=sum(stage.training_seconds for stage in stages),
        machine=f"{job.request['ranks']} x {read_json_if_present(folder / MACHINE_FILE)}",
    )


def _cell(everything: list[Entry], row: str, pair: str, planned: int) -> Entry:
    runs = [run for run in everything if (run["method"], run["pair"]) == (row, pair)]
    earlier = [name for name in list(runs[0]["stages"])[:-1] if name != SOURCE] if runs else []
    return dict(
        method=row,
        pair=pair,
        seeds=[run["seed"] for run in runs],
        planned=planned,
        **{
            key: _spread([run[key] for run in runs])
            for key in ("ap50", "guard_ap50", "best_ap50", "training_seconds")
        },
        after={name: _spread([run["stages"][name] for run in runs]) for name in earlier},
    )


def _spread(values: Sequence[Any]) -> Entry | None:
    if not values or None in values:
        return None
    return dict(mean=mean(values), std=stdev(values) if len(values) > 1 else None)


def _protocol(job: Job, out: Path) -> dict[str, str]:
    run = RunFolder(job.folder(out))
    cfg, summary = read_config(run.config), read_json_if_present(run.summary) or {}
    return {
        "source": _data(leaf_datasets(cfg["train_dataloader"])[0]),
        "target": _data(cfg["target_dataset"]),
        "val": _data(leaf_datasets(cfg["val_dataloader"])[0]),
        "classes": some_of(summary["classes"], 20),
        "detector": describe_model(cfg["model"]),
    }


def _data(leaf: Entry) -> str:
    place = "/".join(Path(leaf.get("data_root") or leaf.get("ann_file", "")).parts[-2:])
    return place + (f" (fog {some_of(leaf['fog'])})" if leaf.get("fog") else "")
