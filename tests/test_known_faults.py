"""Every case in ../shared/faults has the outcome that its expected.json gives."""

import json
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, changed, summary, weights
from mmdet.apis import DetInferencer

from mmuda.cli import main
from mmuda.config import read_config
from mmuda.datasets.pixels import read_pixels

FAULTS = ROOT.parent / "shared/faults"
if not FAULTS.exists():
    pytest.skip("needs ../shared/faults", allow_module_level=True)
EXPECTED = json.loads((FAULTS / "expected.json").read_text())
_run_numbers = count()


@pytest.fixture(scope="module", autouse=True)
def _in_a_copy(tmp_path_factory):
    with chdir(shutil.copytree(FAULTS, tmp_path_factory.mktemp("copy") / "faults")):
        yield


@cache
def mmuda(*arguments):
    out = f"out_{next(_run_numbers)}"
    words = [str(model()) if word == "MODEL" else word.replace("OUT", out) for word in arguments]
    with redirect_stdout(StringIO()) as printed, redirect_stderr(StringIO()) as errors:
        status = main(words)
    return SimpleNamespace(
        status=status, out=Path(out), printed=printed.getvalue(), errors=errors.getvalue()
    )


def model():
    return mmuda(*EXPECTED["model"]).out


def check_read(read, images, or_names=None):
    inspected = mmuda("inspect", read, "--json")
    problems = inspected.errors if inspected.status else json.loads(inspected.printed)["problems"]
    if or_names and or_names in str(problems):
        return
    assert json.loads(inspected.printed)["images"] == len(images)
    if not any(images.values()):
        return
    coco = json.loads(Path(f"{mmuda('convert', read, '--out', 'OUT.json').out}.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for name, boxes in images.items():
        [image] = [each for each in coco["images"] if f"/{each['file_name']}".endswith(f"/{name}")]
        own = [box for box in coco["annotations"] if box["image_id"] == image["id"]]
        rows = sorted([names[box["category_id"]], *box["bbox"]] for box in own)
        for (label, x, y, width, height), expected in zip(rows, sorted(boxes), strict=True):
            assert [label, x, y, x + width, y + height] == pytest.approx(expected, abs=0.5)


def check_pixels(pixels, size, object, contrast):
    image, (x1, y1, x2, y2) = read_pixels(pixels), object
    assert image.shape == (*size[::-1], 3)
    inside = np.zeros(image.shape, bool)
    inside[y1:y2, x1:x2] = True
    assert contrast[0] <= np.median(image[inside]) - np.median(image[~inside]) <= contrast[1]


def check_inferencer(inferencer, keys):
    files = (str(model() / name) for name in ("detector.py", "detector.pth"))
    DetInferencer(*files, device="cpu")(inferencer, out_dir="drawn")
    assert Path("drawn/vis", Path(inferencer).name).exists()
    assert set(keys) <= read_config(model() / "detector.py").keys()


def check_run(run, keeps=(), or_names=None, must_name=None, **outcomes):
    done = mmuda(*run)
    assert all(Path(path).read_bytes() == (FAULTS / path).read_bytes() for path in keeps)
    if must_name or (or_names and done.status == 2):
        assert (must_name or or_names) in done.errors
        return
    assert done.status == 0, done.errors

    def differs_from(other):
        return changed(*(weights(each.out / "detector.pth") for each in (done, mmuda(*other))))

    def has_yolo_images(number):
        images = [str(path.with_suffix(".txt")) for path in done.out.rglob("*.png")]
        labels = [Path("/labels/".join(image.rsplit("/images/", 1))) for image in images]
        return len(labels) == number and all(map(Path.exists, labels))

    def has_scored(names):
        scores = json.loads(done.printed)["per_class"]
        return [name for name in scores if scores[name] is not None] == names

    holds = dict(
        writes=lambda names: all((done.out / name).exists() for name in names),
        classes=lambda names: summary(done.out)["classes"] == names,
        same_weights_as=lambda other: not differs_from(other),
        other_weights_than=lambda others: all(map(differs_from, others)),
        yolo_images=has_yolo_images,
        scored_classes=has_scored,
    )
    assert [name for name, value in outcomes.items() if not holds[name](value)] == []


CHECKS = dict(read=check_read, pixels=check_pixels, inferencer=check_inferencer, run=check_run)


@pytest.mark.parametrize("name", EXPECTED["cases"])
def test_a_case_has_its_right_outcome(name):
    case = EXPECTED["cases"][name]
    for link, target in case.get("links", {}).items():
        Path(link).symlink_to(target)
    for check in case["checks"]:
        [kind] = check.keys() & CHECKS.keys()
        CHECKS[kind](**check)
