"""Collect the results of a benchmark's runs from their folders, as results.json holds them."""

from collections import Counter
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
_AVERAGED = ("ap50", "guard_ap50", "best_ap50", "training_seconds")
Entry = dict[str, Any]


def is_finished(job: Job, out: Path) -> bool:
    """Whether the job has finished with these very settings.

    A run with other settings counts as unfinished, so it is started and fails with the difference.
    """
    run = RunFolder(job.folder(out))
    stored = read_json_if_present(run.request) or {}
    same = {key: stored.get(key) for key in job.request} == as_json(job.request)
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
    runs = [_run_entry(job, out) for job in finished]
    failed, not_run = [], []
    for job in (job for job in jobs if job not in finished):
        if (file := job.failure_file(out)).exists():
            failed.append(_job_entry(job) | dict(reason=file.read_text(), log=str(job.log(out))))
        else:
            not_run.append(_job_entry(job))
    planned = Counter((job.row, job.pair) for job in jobs)
    # A pair is described by its first finished run, but not by the oracle, which has more data.
    examples = {job.pair: job for job in reversed(finished) if not job.request["oracle"]}
    protocols = {pair: _protocol(job, out) for pair, job in examples.items()}
    return dict(
        format=RESULTS_FORMAT,
        pairs={job.pair: protocols.get(job.pair) for job in jobs},
        machines=sorted({run["machine"] for run in runs}),
        cells=[_cell_entry(runs, row, pair, count) for (row, pair), count in planned.items()],
        runs=runs,
        failed=failed,
        not_run=not_run,
    )


def _job_entry(job: Job) -> Entry:
    return dict(method=job.row, pair=job.pair, seed=job.seed)


def _run_entry(job: Job, out: Path) -> Entry:
    folder = job.folder(out)
    summary = read_json_if_present(RunFolder(folder).summary) or {}
    stages = [*filter(None, (StageResult.read(folder / s["name"]) for s in summary["stages"]))]
    scored = [stage for stage in stages if stage.target_ap50 is not None]
    last = next(stage for stage in stages if stage.name == summary["selected"])
    advice = summary.get("guard_advice")
    checkpoints = [ap50 for stage in scored for _, ap50 in stage.scores]
    return _job_entry(job) | dict(
        ap50=last.target_ap50,
        metrics=last.metrics,
        stages={stage.name: stage.target_ap50 for stage in scored},
        guard=advice and {key: advice[key] for key in ("stage", "iter", "reason")},
        guard_ap50=advice["target_ap50"] if advice else last.target_ap50,
        best_ap50=max(checkpoints) if job.request["audit_guard"] and advice else None,
        training_seconds=sum(stage.training_seconds for stage in stages),
        machine=f"{job.request['ranks']} x {read_json_if_present(folder / MACHINE_FILE)}",
    )


def _cell_entry(all_runs: list[Entry], row: str, pair: str, planned: int) -> Entry:
    """One method on one pair, over the seeds. `after` holds the AP50 of its earlier stages."""
    runs = [run for run in all_runs if (run["method"], run["pair"]) == (row, pair)]
    earlier = [name for name in list(runs[0]["stages"])[:-1] if name != SOURCE] if runs else []
    return dict(
        method=row,
        pair=pair,
        seeds=[run["seed"] for run in runs],
        planned=planned,
        **{key: _mean_and_std([run[key] for run in runs]) for key in _AVERAGED},
        after={name: _mean_and_std([run["stages"][name] for run in runs]) for name in earlier},
    )


def _mean_and_std(values: Sequence[Any]) -> Entry | None:
    if not values or None in values:
        return None
    return dict(mean=mean(values), std=stdev(values) if len(values) > 1 else None)


def _protocol(job: Job, out: Path) -> dict[str, str]:
    """The data and the detector of a finished job, in words."""
    run = RunFolder(job.folder(out))
    cfg, summary = read_config(run.config), read_json_if_present(run.summary) or {}
    return {
        "source": _describe_data(leaf_datasets(cfg["train_dataloader"])[0]),
        "target": _describe_data(cfg["target_dataset"]),
        "val": _describe_data(leaf_datasets(cfg["val_dataloader"])[0]),
        "classes": some_of(summary["classes"], 20),
        "detector": describe_model(cfg["model"]),
    }


def _describe_data(leaf: Entry) -> str:
    place = "/".join(Path(leaf.get("data_root") or leaf.get("ann_file", "")).parts[-2:])
    return place + (f" (fog {some_of(leaf['fog'])})" if leaf.get("fog") else "")
