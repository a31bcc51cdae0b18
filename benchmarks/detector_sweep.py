"""Take a config from every box detector family of mmdet through `adapt`, export and `predict`.

python -m benchmarks.detector_sweep --out DIR [--families NAME …] [--shard 1/2] [--amp]

Each config runs with and without `dss = dict()`. A run has the stages of `source`, `wasserstein`
and `mean-teacher`, one after the other. Each result is written to DIR as it arrives, and the same
command resumes: it repeats only what has not passed.
"""

import gc
import json
import sys
import time
import traceback
from argparse import ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.registry import init_default_scope

from benchmarks.detector_families import CONFIGS, NEEDS_PACKAGE, ONE_CLASS
from benchmarks.small_detectors import image_size, shallow_resnets, small_config
from mmuda.apis import adapt, predict
from mmuda.choices import METHODS
from mmuda.config import Settings, read_config, write_config
from mmuda.datasets.scenes import CLASSES, write_scenes
from mmuda.files import write_json
from mmuda.process import hide_library_warnings, tune_process

_STEPS = 2


@shallow_resnets()
def run_detector(name: str, folder: Path, *, dss: bool, amp: bool = False) -> list[str]:
    """Adapt, export and predict with the config `name`. Returns the stages that ran."""
    init_default_scope("mmdet")
    source = write_scenes(folder / "source", 4, foggy=False, seed=[0])
    target = write_scenes(folder / "target", 2, foggy=True, seed=[1]).with_suffix("")
    cfg: Settings = small_config(name) | (dict(dss=dict()) if dss else {})
    write_config(folder / "detector.py", cfg)
    write_config(folder / "method.py", _all_stages(every_box=dss))
    options: Settings = {
        "train_cfg.max_iters": _STEPS,
        "train_dataloader.num_workers": 0,
        "optim_wrapper.type": "AmpOptimWrapper" if amp else "OptimWrapper",
        "select": "watch",  # The guard rates each stage, but the last one is exported.
        "image_size": image_size(cfg),
    }
    summary = adapt(
        source,
        target,
        run := folder / "run",
        detector=folder / "detector.py",
        method=str(folder / "method.py"),
        classes=CLASSES[:1] if name.partition("/")[0] in ONE_CLASS else None,
        cfg_options=options,
    )
    stages = [stage["name"] for stage in summary["stages"]]
    _check_training(run, stages, dss=dss)
    detections = predict(run, target, amp=amp)
    if not torch.tensor([[*each["bbox"], each["score"]] for each in detections]).isfinite().all():
        raise AssertionError(f"The export's detections are not finite: {detections}")
    # An untrained CentripetalNet can pair no corners.
    if not detections and not name.startswith("centripetalnet"):
        raise AssertionError("The export detects nothing, even with no score threshold.")
    return stages


def _all_stages(*, every_box: bool) -> Settings:
    """An untrained teacher may give no pseudo-label by default. With `every_box`, it must."""
    method = read_config(METHODS["wasserstein"])
    stages = method["stages"]
    stages |= read_config(METHODS["mean-teacher"])["stages"]
    for name in stages.keys() - {"source"}:
        stages[name]["train_cfg"]["max_iters"] = _STEPS
    stages["global_align"]["train_cfg"].update(warmup_iters=0, critic_steps=1)
    stages["local_align"]["adapter"]["proposals"] = 4
    if every_box:
        stages["self_training"]["adapter"]["threshold"] = 0.0
    return method


def _check_training(run: Path, stages: list[str], *, dss: bool) -> None:
    """A step whose gradient is not finite is skipped, so finishing doesn't prove that one ran."""
    if (read_config(run / "config.py").get("dss") is not None) != dss:
        raise AssertionError("The run has lost the config's `dss`.")
    states = [torch.load(run / stage / "final.pth")["state_dict"] for stage in stages]
    for stage, before, after in zip(stages[1:], states, states[1:], strict=False):
        weights = (key for key in after if key.endswith(("weight", "bias")))
        if all(torch.equal(before[key], after[key]) for key in weights):
            raise AssertionError(f"The stage {stage} changed no weight.")


def _attempt(name: str, log: Path, *, dss: bool, amp: bool) -> dict[str, Any]:
    began, stages, error = time.process_time(), [], None
    with log.open("w") as file, redirect_stdout(file), redirect_stderr(file):
        try:
            with TemporaryDirectory() as folder:
                stages = run_detector(name, Path(folder), dss=dss, amp=amp)
        except Exception as failure:
            traceback.print_exc()
            error = f"{type(failure).__name__}: {str(failure).partition('\n')[0]}"
    # mmengine collects garbage for each data set. Spare it what earlier runs have left.
    gc.collect()
    gc.freeze()
    seconds = round(time.process_time() - began, 1)
    return dict(config=name, dss=dss, amp=amp, stages=stages, error=error, seconds=seconds)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True)
    add("--families", nargs="+", choices=CONFIGS, default=list(CONFIGS), metavar="NAME")
    add(
        "--shard", default="1/1", help="I/N: every Nth config, from the Ith. Shards can share --out"
    )
    add("--dss", choices=["with", "without", "both"], default="both")
    add("--amp", action="store_true", help="train in mixed precision")
    args = parser.parse_args()
    hide_library_warnings()
    tune_process()
    shard, shards = map(int, args.shard.split("/"))
    names = [f"{family}/{config}" for family in args.families for config in CONFIGS[family]]
    variants = {"with": [True], "without": [False], "both": [False, True]}[args.dss]
    args.out.mkdir(parents=True, exist_ok=True)

    results = []
    for name, dss in product(names[shard - 1 :: shards], variants):
        if (package := NEEDS_PACKAGE.get(name.partition("/")[0])) and not find_spec(package):
            print(f"skipped {name}: it needs `pip install {package}`")
            continue
        title = name + " dss" * dss + " amp" * args.amp
        stem = title.replace("/", ".").replace(" ", ".")
        record = args.out / f"{stem}.json"
        if not record.exists() or json.loads(record.read_text())["error"]:
            write_json(record, _attempt(name, args.out / f"{stem}.log", dss=dss, amp=args.amp))
        results.append(result := json.loads(record.read_text()))
        outcome = result["error"] or ", ".join(result["stages"])
        print(
            f"{'FAILED' if result['error'] else 'ok'} {title}, {result['seconds']} s: {outcome}",
            flush=True,
        )
    passed = sum(not result["error"] for result in results)
    minutes = sum(result["seconds"] for result in results) / 60
    print(f"{passed} of {len(results)} runs passed, in {minutes:.1f} minutes of processor time.")
    sys.exit(passed < len(results))


if __name__ == "__main__":
    main()
