"""Time mmuda and a baseline in turn, on the same config and data.

python -m benchmarks.speed LABELS.json --out DIR [--stock PYTHON] [--tasks …] [--sizes WxH …]
LABELS.json is a COCO file with its images in LABELS/. The baseline is stock mmdet under PYTHON or,
without --stock, mmuda with `fast_path=False`; only the latter can run VGG16 and adaptation.
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.speed_configs import DETECTORS, STAGES, training_config
from mmuda.apis import export

WARMUP_STEPS = 3
MMUDA = [sys.executable, "-m", "mmuda"]
STOCK_PREDICT = """
import sys, pathlib
from mmdet.apis import inference_detector, init_detector
model = init_detector(f"{sys.argv[1]}/detector.py", f"{sys.argv[1]}/detector.pth", device="cpu")
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    inference_detector(model, str(path))
"""


class Timing(NamedTuple):
    seconds: float  # per step or image
    gigabytes: float
    data_share: float | None = None


def run(command: Sequence[object], log: Path) -> tuple[float, float]:
    """The process's seconds and its peak resident gigabytes."""
    began = time.monotonic()
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"A run failed. See {log}")
    return time.monotonic() - began, usage.ru_maxrss / 2**20


def time_training(command: Sequence[object], folder: Path) -> Timing:
    shutil.rmtree(folder, ignore_errors=True)
    _, memory = run([*command, "--work-dir", folder], folder.with_suffix(".log"))
    scalars = max(folder.rglob("scalars.json"), key=os.path.getmtime)
    # `data_time` is all that lies between two steps. In so short a run, that is mostly checkpoints.
    logged = map(json.loads, scalars.read_text().splitlines())
    steps = [entry["time"] - entry["data_time"] for entry in logged]
    result = scalars.parents[2] / "result.json"
    waited = (
        json.loads(result.read_text())["data_seconds"] / sum(steps) if result.exists() else None
    )
    return Timing(statistics.median(steps[WARMUP_STEPS:]), memory, waited)


def time_prediction(command: Callable[[Path], list[object]], args: Namespace) -> Timing:
    """Start-up is the same for few images as for many, so the difference leaves it out."""
    images, runs = sorted(args.labels.with_suffix("").iterdir()), []
    for count in (WARMUP_STEPS, WARMUP_STEPS + 3 * args.steps):
        (folder := args.out / f"images_{count}").mkdir(exist_ok=True)
        for image in images[:count]:
            shutil.copy(image, folder)
        runs.append(run(command(folder), args.out / "predict.log"))
    return Timing((runs[1][0] - runs[0][0]) / (3 * args.steps), runs[1][1])


def contenders(
    args: Namespace, task: str, detector: str, size: tuple[int, ...]
) -> dict[str, Callable[[], Timing]]:
    """The baseline comes first."""
    steps = 1 if task == "predict" else WARMUP_STEPS + args.steps
    config = training_config(args.labels, args.out, detector, size, task, steps)
    ours, work = [*MMUDA, "train", config], args.out / "work"
    if task == "predict":
        time_prediction_of = partial(time_prediction, args=args)
        shutil.rmtree(work, ignore_errors=True)
        run([*ours, "--work-dir", work], args.out / "work.log")
        export(work / "final.pth", work / "export")
        stock = [args.stock, "-c", STOCK_PREDICT, work / "export"]
        predict = [*MMUDA, "predict", work / "export", "--out", work / "found.json"]
        return {
            "stock": lambda: time_prediction_of(lambda images: [*stock, images]),
            "fp32": lambda: time_prediction_of(lambda images: [*predict, images]),
            "amp": lambda: time_prediction_of(lambda images: [*predict, images, "--amp"]),
        }
    commands = {"fp32": ours, "amp": [*ours, "--amp"]}
    if args.stock:
        finding = "import mmdet; print(mmdet.__path__[0])"
        home = subprocess.check_output([args.stock, "-c", finding], text=True).strip()
        commands = {"stock": [args.stock, f"{home}/.mim/tools/train.py", config], **commands}
    else:
        commands = {"plain": [*ours, "--cfg-options", "fast_path=False"], "fast": ours}
        commands = {name: [*line, *["--amp"] * args.amp] for name, line in commands.items()}
    return {name: partial(time_training, line, work) for name, line in commands.items()}


def describe_hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    processor = next(names, platform.machine())
    return f"{processor}, {torch.get_num_threads()} threads, {gpu}, torch {torch.__version__}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("labels", type=lambda text: Path(text).absolute())
    add("--out", type=lambda text: Path(text).absolute(), required=True)
    add("--stock", metavar="PYTHON")
    add("--tasks", nargs="+", choices=["train", "predict", *STAGES], default=["train"])
    add("--detectors", nargs="+", choices=DETECTORS, default=["faster-rcnn"])
    add("--sizes", nargs="+", default=["640x320"])
    add("--steps", type=int, default=7)
    add("--rounds", type=int, default=3)
    add("--amp", action="store_true", help="without --stock: both sides in mixed precision")
    args = parser.parse_args()
    if args.stock and STAGES.keys() & set(args.tasks):
        parser.error("stock mmdet has no adaptation stages: leave out --stock")
    if args.stock and "vgg16" in args.detectors:
        parser.error("stock mmdet has no VGG16: leave out --stock")
    if "predict" in args.tasks and not args.stock:
        parser.error("predict is compared with stock mmdet: give --stock")
    args.out.mkdir(parents=True, exist_ok=True)

    print(describe_hardware(), end="\n\n")
    print("| task | detector | size | run | seconds | ratio (range) | peak GB | waits for data |")
    print("|---" * 8 + "|")
    for task, detector, size in product(args.tasks, args.detectors, args.sizes):
        runs = contenders(args, task, detector, tuple(map(int, size.split("x"))))
        rounds = [[measure() for measure in runs.values()] for _ in range(args.rounds)]
        for column, name in enumerate(runs):
            own = [timings[column] for timings in rounds]
            ratios = [timings[0].seconds / timings[column].seconds for timings in rounds]
            waits = "" if own[-1].data_share is None else f"{own[-1].data_share:.1%}"
            print(
                f"| {task} | {detector} | {size} | {name} "
                f"| {statistics.median(timing.seconds for timing in own):.3f} "
                f"| {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) "
                f"| {max(timing.gigabytes for timing in own):.2f} | {waits} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
