"""Kill a run at random moments, resume it each time, and compare it with one that ran through.

python -m benchmarks.soak CONFIG --out DIR [--kills 30] [--seed 0]
Every third kill waits for a checkpoint to be half written. Exits with 1 if a weight differs.
"""

import multiprocessing
import random
import sys
import time
from argparse import ArgumentParser
from pathlib import Path

import torch

from mmuda.apis import train


def start(config: Path, folder: Path) -> multiprocessing.process.BaseProcess:
    # Forked, so that no attempt pays for the imports.
    options = dict(work_dir=folder, resume=True, cfg_options={"log_level": "ERROR"})
    run = multiprocessing.get_context("fork").Process(target=train, args=[config], kwargs=options)
    run.start()
    return run


def finish(config: Path, folder: Path) -> None:
    run = start(config, folder)
    run.join()
    if run.exitcode:
        sys.exit(f"The run in {folder} failed.")


def checkpoints(folder: Path) -> set[Path]:
    return set(folder.glob("*/*.pth"))


def kill_once(config: Path, folder: Path, delay: float, *, in_a_write: bool) -> bool:
    """Let the run save once, so that it gets somewhere. Returns whether it was still running."""
    before, run = checkpoints(folder), start(config, folder)
    while run.is_alive() and checkpoints(folder) <= before:
        time.sleep(0.01)
    run.join(delay)
    while in_a_write and run.is_alive() and not any(folder.glob(f"*/.*.pth.{run.pid}.partial")):
        time.sleep(0.001)
    run.kill()
    run.join()
    if run.exitcode and run.exitcode > 0:
        sys.exit(f"The run in {folder} failed to resume.")
    return bool(run.exitcode)


def differences(whole: Path, cut: Path) -> list[str]:
    """The weights, a stage's own included, in which two finished runs differ."""
    found = []
    for file in (whole / "detector.pth", *whole.glob("*/final.pth")):
        name = file.relative_to(whole)
        expected, actual = torch.load(file), torch.load(cut / name)
        for part in expected.keys() & {"state_dict", "adapter"}:
            one, other = expected[part], actual[part]
            found += [f"{name}: {key}" for key in one | other if not one[key].equal(other[key])]
    return found


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    began = time.monotonic()
    finish(args.config, args.out / "whole")
    # Short enough that the run is still going at the last kill.
    gap, rng = (time.monotonic() - began) / args.kills / 3, random.Random(args.seed)
    kills = sum(
        kill_once(args.config, args.out / "cut", rng.uniform(0, gap), in_a_write=turn % 3 == 0)
        for turn in range(args.kills)
    )
    finish(args.config, args.out / "cut")
    different = differences(args.out / "whole", args.out / "cut")
    print(f"{kills} kills; {len(different)} weights differ", *different[:5], sep="\n")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
