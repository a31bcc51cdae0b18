"""Run `mmuda adapt` with default settings on the small domains, and tabulate every stage.

python -m benchmarks.adaptation DATA --out DIR [--methods …] [--pairs …] [--seeds …] [--jobs N]
DATA holds DOMAIN/SPLIT.json beside DOMAIN/SPLIT/. Finished runs in DIR are not repeated.
"""

import json
import os
import statistics
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

VEHICLES = ("--classes", "vehicle=vehicle,car,bus,truck")
PAIRS = {
    "dhaka-dhaka_fog": VEHICLES,
    "carla-dawn": VEHICLES,
    "dhaka-dawn": VEHICLES,
    "pbc-raabin": (),
    "dhaka-dhaka": VEHICLES,
}
STRONG_START = ("strong-source", "mean-teacher", "auto")


def base_parser(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS)[:2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="runs at once, a core each"
    )
    return parser


def adapt(args: Namespace, name: str, pair: str, seed: int, options: Sequence[str]) -> Any:
    out = args.out / f"{name}_{pair}_{seed}"
    if not (out / "summary.json").exists():
        source, target = (args.data / domain for domain in pair.split("-"))
        command = [sys.executable, "-m", "mmuda", "adapt", "--source", source, "--resume"]
        command += ["--target", target / "train", "--val", target, *PAIRS[pair]]
        command += ["--detector", "tiny", "--seed", str(seed), "--out", out]
        command += ["--select", "last"]
        command += [option.format(out=args.out, pair=pair, seed=seed) for option in options]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return json.loads((out / "summary.json").read_text())


def run(args: Namespace, recipes: dict[str, list[str]]) -> None:
    """Print a row per pair, recipe and stage: AP50's mean, standard deviation and each seed."""
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {
            (name, pair, seed): pool.submit(adapt, args, name, pair, seed, recipes[name])
            for seed, name, pair in product(args.seeds, recipes, args.pairs)
        }
    print("| pair | recipe | stage | AP50 | seeds | seconds |\n|---|---|---|---|---|---|")
    for pair, name in product(args.pairs, recipes):
        summaries = [runs[name, pair, seed].result() for seed in args.seeds]
        for stages in zip(*(summary["stages"] for summary in summaries), strict=True):
            scores = [stage["target_ap50"] for stage in stages]
            spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
            print(
                f"| {pair} | {name} | {stages[0]['name']} | {statistics.mean(scores):.1f}{spread} "
                f"| {', '.join(f'{score:.1f}' for score in scores)} "
                f"| {statistics.mean(stage['seconds'] for stage in stages):.0f} |"
            )


if __name__ == "__main__":
    parser = base_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=["wasserstein"])
    args = parser.parse_args()
    starts = {m: "strong-source" if m in STRONG_START else "source" for m in args.methods}
    run(args, {start: ["--method", start] for start in starts.values()})
    # Methods share their source stage, so starting from its checkpoint changes no bit.
    reuse = "weights={{out}}/{}_{{pair}}_{{seed}}/source/final.pth"
    adapting = {method: start for method, start in starts.items() if method != start}
    run(args, {m: ["--method", m, "--cfg-options", reuse.format(adapting[m])] for m in adapting})
