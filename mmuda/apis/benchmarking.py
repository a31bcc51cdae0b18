"""`mmuda benchmark`: compare methods on domain pairs, over several seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mmuda.benchmark.launching import run_jobs
from mmuda.benchmark.results import check_replaceable, gather, is_finished
from mmuda.benchmark.suite import read_suite, select_jobs
from mmuda.benchmark.table import comparison_markdown, draw_comparison
from mmuda.device import use_device
from mmuda.distributed import say
from mmuda.files import StrPath, atomic, write_json, write_text


def benchmark(
    suite: StrPath,
    out: StrPath,
    *,
    data_root: StrPath | None = None,
    jobs: int | None = None,
    methods: Sequence[str] | None = None,
    pairs: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Run the suite's unfinished jobs, `jobs` in parallel, and return the content of results.json.

    `methods`, `pairs` and `seeds` narrow what is run now. The results cover the whole suite.
    """
    folder, all_jobs = Path(out).absolute(), read_suite(suite, data_root)
    wanted = select_jobs(all_jobs, row=methods, pair=pairs, seed=seeds)
    check_replaceable(folder)
    use_device(device)
    waiting = [job for job in wanted if not is_finished(job, folder)]
    run_jobs(waiting, folder, jobs, torch.device(device).index if device else None)
    results = gather(all_jobs, folder)
    table = comparison_markdown(results)
    write_json(folder / "results.json", results)
    write_text(folder / "results.md", table)
    with atomic(folder / "results.png") as scratch:
        draw_comparison(results, scratch)
    say(f"\n{table}\nresults.md, results.json and results.png are in {out}")
    return results
