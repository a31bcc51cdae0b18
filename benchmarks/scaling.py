"""Time every command and every stage on drawn scenes, and on ten times as many.

python -m benchmarks.scaling --out DIR [--images 100]
Stages keep their length, so any growth in their time is the cost of a larger data set.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.speed import MMUDA, describe_hardware, run
from mmuda.apis.demo import DETECTOR
from mmuda.datasets.scenes import write_scenes


def time_everything(folder: Path, images: int) -> dict[str, float]:
    labels = write_scenes(folder / "clear", images, foggy=False, seed=[0])
    write_scenes(target := folder / "foggy", images, foggy=True, seed=[1]).unlink()
    adapt = ["adapt", "--source", labels, "--target", target, "--detector", DETECTOR]
    adapt += ["--iters", 25]
    methods, model = ("wasserstein", "dss", "auto"), folder / "auto"
    commands: dict[str, list[object]] = {
        "--help": ["--help"],
        "inspect": ["inspect", labels],
        "convert": ["convert", labels, "--out", folder / "converted.json"],
        **{f"adapt {m}": [*adapt, "--method", m, "--out", folder / m] for m in methods},
        "predict": ["predict", model, target, "--out", folder / "found.json"],
        "eval": ["eval", model, labels],
        "export": ["export", model / "source/final.pth", "--out", folder / "export"],
    }
    seconds = {name: run([*MMUDA, *line], folder / "log")[0] for name, line in commands.items()}
    for method in methods:
        stages = json.loads((folder / method / "summary.json").read_text())["stages"]
        seconds |= {f"stage {stage['name']}": stage["seconds"] for stage in stages}
    return seconds


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--images", type=int, default=100)
    args = parser.parse_args()
    sizes = (args.images, 10 * args.images)
    small, large = (time_everything(args.out / str(size), size) for size in sizes)
    print(describe_hardware(), end="\n\n")
    print(f"| seconds | {sizes[0]} images | {sizes[1]} images |\n|---|---|---|")
    for name in small:
        print(f"| {name} | {small[name]:.2f} | {large[name]:.2f} |")


if __name__ == "__main__":
    main()
