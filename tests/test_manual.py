"""Run every fenced command and snippet of the README and the manual, page by page, at small size.

A Python block that begins with a file's name is saved as that file. One with imports is a program.
Any other is a config, or a part of one.
"""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, SMALL_LABELLER, shrunk, weights
from launching import launch
from mmengine.config import Config

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.autoconfig.schedule import scale_schedules
from mmuda.choices import DETECTORS
from mmuda.cli import main
from mmuda.config import plain, read_config, walk, without_pretrained, write_config
from mmuda.datasets.scenes import write_scenes
from mmuda.engine import StagedRunner

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text())
]
# They install, serve, or run these very tests. tests/cli/test_cli.py runs the demo.
NOT_RUN = ("make", "pip", "source", "tensorboard")
SHORT_RUN = dict(max_iters=2, val_interval=2, max_epochs=1, num_workers=0, persistent_workers=False)
WIDTHS = {"in_channels", "out_channels", "feat_channels", "fc_out_channels"}
DATA = """
train_dataloader = dict(dataset=dict(data_root="labelled"))
target_dataset = dict(data_root="field")
val_dataloader = None
"""


def coco(path, images, count, names=("car", "person")):
    """`path` holds labels for the pictures in the folder `images`."""
    written = write_scenes(Path(images), count, foggy=False, seed=[len(path)])
    labels = json.loads(written.read_text())
    written.unlink()
    for category, name in zip(labels["categories"], names, strict=True):
        category["name"] = name
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(labels))
    return labels


def yolo(folder):
    labels = coco("scratch.json", folder / "train/images", 4)
    (folder / "train/labels").mkdir()
    (folder / "data.yaml").write_text("train: train/images\nnames: [car, person]\n")
    names = {image["id"]: Path(image["file_name"]).stem for image in labels["images"]}
    for box in labels["annotations"]:
        x, y, w, h = box["bbox"]
        row = box["category_id"] - 1, (x + w / 2) / 160, (y + h / 2) / 96, w / 160, h / 96
        with (folder / f"train/labels/{names[box['image_id']]}.txt").open("a") as file:
            print(*row, file=file)


@pytest.fixture(scope="module")
def finished_run(quick_adapt, tmp_path_factory):
    """The examples need a detector, but not an accurate one."""
    out = tmp_path_factory.mktemp("finished") / "run"
    quick_adapt(out, method="source", iters=2)
    return out


@pytest.fixture
def readers_folder(benchmarks, finished_run, monkeypatch, jobs_in_this_process):
    """The working folder, with all the files that the manual mentions."""
    for name in ("labelled", "field_val", "field_labelled"):
        coco(f"{name}/labels.json", f"{name}/images", 4)
    for name in ("clear/train", "foggy/train", "foggy/val"):
        coco(f"data/{name}.json", f"data/{name}", 4)
    for split in ("train2017", "val2017"):
        labels = f"data/coco/annotations/instances_{split}.json"
        coco(labels, f"data/coco/{split}", 4, ("person", "bicycle"))
    write_scenes(Path("field"), 3, foggy=True, seed=[9]).unlink()
    shutil.copy(next(Path("field").iterdir()), "field/0001.jpg")
    shutil.copytree("field", "data/field")
    yolo(Path("export"))
    Path("work_dirs/mine").mkdir(parents=True)
    meta = dict(cfg=(finished_run / "detector.py").read_text().replace("'tree'", "'person'"))
    meta["dataset_meta"] = dict(classes=("car", "person"))
    state = weights(finished_run / "detector.pth")
    torch.save(dict(state_dict=state, meta=meta), "work_dirs/mine/epoch_12.pth")

    start = StagedRunner.__init__
    monkeypatch.setattr(
        StagedRunner, "__init__", lambda self, cfg, **how: start(self, small(cfg), **how)
    )
    monkeypatch.setitem(DETECTORS, "tiny", DETECTOR)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Syncing is slow, has a test of its own, and can't make an example fail.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def small(cfg):
    """The same parts, narrower, on small images, for two iterations and with no download."""
    cfg = Config(plain(cfg))
    if "labeller" in cfg.get("stages", {}):
        cfg.merge_from_dict(SMALL_LABELLER)
    cfg = plain(cfg)
    without_pretrained(cfg["model"])
    scale_schedules(cfg, 1e-9)
    if "base_channels" not in cfg["model"]["backbone"]:  # The demo's detector is narrow already.
        narrow(cfg["model"])
    for node in walk(cfg):
        node.update({key: SHORT_RUN[key] for key in SHORT_RUN.keys() & node.keys()})
        if node.get("scale") in ((1333, 800), (512, 512)):
            node["scale"] = (96, 64)
    return cfg | dict(guard=dict(images=2))


def narrow(model):
    """Give a ResNet with an FPN, and its heads, an eighth of their channels."""
    model["backbone"]["base_channels"] = 8
    for node in walk(model):
        for key in node.keys() & WIDTHS:
            width = node[key]
            node[key] = [each // 8 for each in width] if isinstance(width, list) else width // 8


def run_command(words):
    if words[0].startswith("PYTHONPATH="):
        sys.path.insert(0, os.path.abspath(words.pop(0).partition("=")[2]))
    if words[0] == "mmuda":
        assert main(words[1:]) == 0, words
    elif words[0] == "tools/dist_train.sh":
        config = Path(words[1])
        write_config(config, small(read_config(ROOT / config)))
        write_config(config, shrunk(config))
        launch("dist_train.sh", *words[1:], cwd=".")
        assert Path("work_dirs", config.stem, "detector.pth").exists()
    else:
        assert words[0] in NOT_RUN, words


def run_config(text, name):
    bases = re.search(r"^_base_ = (.*)", text, re.M)
    if not (bases and bases[1].startswith("[")):  # It has no detector, and perhaps no method.
        Path("part.py").write_text(
            text if bases else f"_base_ = 'mmuda::_base_/methods/wasserstein.py'\n{text}"
        )
        text = f"_base_ = [{DETECTOR!r}, 'part.py']{DATA}"
    Path(f"{name}.py").write_text(text)
    assert apis.train(f"{name}.py", work_dir=name)["stages"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(readers_folder, finished_run, page):
    text = page.read_text()
    if "--out run" not in text:
        apis.export(finished_run / "source/final.pth", "run")
    saved = []
    for index, (language, code) in enumerate(BLOCK.findall(text)):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(shlex.split(line, comments=True))
        elif named := re.match(r"# (\w+)\.py\n", code):
            Path(f"{named[1]}.py").write_text(code)
            saved.append(named[1])
        elif re.search(r"^(import|from) ", code, re.M):
            exec(code, {})
        else:
            run_config(code, f"snippet{index}")
    examples = "".join(code for _, code in BLOCK.findall(text))
    assert [name for name in saved if len(re.findall(rf"\b{name}\b", examples)) < 2] == []
