import json
import shutil
import subprocess
import sys

import pytest
from helpers import changed, summary, weights
from PIL import Image

from mmuda import apis
from mmuda.apis import demo, run_demo
from mmuda.apis.demo import DETECTOR
from mmuda.cli import main
from mmuda.datasets.pixels import read_picture


def mmuda(*arguments):
    return main(list(map(str, arguments)))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--source", "absent", "absent does not exist"),
        ("--target", "absent", "absent does not exist"),
        ("--val", "absent", "absent does not exist"),
        ("--source", "empty", "empty holds no labels that mmuda reads"),
        ("--target", "empty", "empty holds no images"),
        ("--target", "taken/summary.json", "summary.json is a file"),
        ("--source", "broken.json", "broken.json, line 2"),
        (
            "--classes",
            "bus",
            "no box for the class 'bus' (bus). Choose the classes among car, tree",
        ),
        ("--classes", "vehicle=bus,truck", "no box for the class 'vehicle'"),
        ("--out", "taken", "taken already holds a run"),
        ("--out", "broken.json/run", "broken.json is a file"),
        ("--iters", "0", "would train nothing"),
        ("--cfg-options", "trian_cfg.max_iters=3", "no such key"),
        ("--cfg-options", "stages.globl.train_cfg.max_iters=3", "'globl' is not a stage"),
        ("--cfg-options", "train_dataloader.batch=3", "argument 'batch'"),
        ("--cfg-options", "stages.local_align.lr=3", "unknown key lr"),
        ("--cfg-options", "stages.local_align.train_cfg.iters=3", "argument 'iters'"),
        ("--cfg-options", "stages.local_align.adapter.rois=3", "argument 'rois'"),
        ("--cfg-options", "model.backbone.init_cfg.checkpoint=absent", "no checkpoint file"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(
    scenes, tmp_path, monkeypatch, capsys, option, value, message
):
    monkeypatch.chdir(tmp_path)
    for folder in ("empty", "taken"):
        (tmp_path / folder).mkdir()
    (tmp_path / "taken/summary.json").write_text("{}")
    (tmp_path / "broken.json").write_text('{"images":\n oops')
    before = contents(tmp_path)
    options = {"--source": scenes.source, "--target": scenes.target, "--out": "run"}
    options |= {"--iters": 1, "--detector": "tiny", "--method": "wasserstein"}
    assert (
        mmuda("adapt", *(part for pair in (options | {option: value}).items() for part in pair))
        == 2
    )
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_predict_writes_named_boxes_with_relative_file_names(trained, scenes, tmp_path):
    images, out = tmp_path / "images", tmp_path / "found.json"
    (images / "a b").mkdir(parents=True)
    picture = Image.open(scenes.val.with_suffix("") / "0001.png")
    picture.save(images / "small.png")
    picture.resize((480, 288), Image.NEAREST).save(images / "a b/large.png")
    assert mmuda("predict", trained, images, "--out", out) == 0
    found = json.loads(out.read_text())
    small, large = (
        next(entry for entry in found if entry["file_name"] == name)
        for name in ("small.png", "a b/large.png")
    )
    assert small.keys() == {"file_name", "category", "bbox", "score"}
    assert small["category"] in ("car", "tree")
    assert large["bbox"] == pytest.approx([3 * side for side in small["bbox"]], abs=0.1)

    assert mmuda("predict", trained, images, "--out", out, "--min-score", small["score"]) == 0
    assert json.loads(out.read_text()) == [e for e in found if e["score"] >= small["score"]]


def test_predict_and_export_overwrite_nothing_of_value(trained, scenes, tmp_path, capsys):
    shutil.copy(scenes.val, tmp_path / "labels.json")
    (tmp_path / "detector.py").write_text("mine")
    before = contents(tmp_path)
    assert mmuda("predict", trained, scenes.target, "--out", tmp_path / "labels.json") == 2
    assert mmuda("export", trained / "source/final.pth", "--out", tmp_path) == 2
    assert mmuda("eval", tmp_path, scenes.val) == 2
    assert contents(tmp_path) == before


def test_eval_prints_json_alone(trained, scenes, capsys):
    assert mmuda("eval", trained, scenes.val, "--json", "--classes", "tree") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores.keys() == {"ap50", "ap", "per_class"}
    assert scores["per_class"] == {"car": None, "tree": scores["ap50"]}


def test_a_runs_config_reproduces_it(quick_adapt, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    quick_adapt(first, seed=3)
    assert mmuda("train", first / "config.py", "--work-dir", again) == 0
    assert not changed(weights(first / "detector.pth"), weights(again / "detector.pth"))
    assert summary(again) | {"stages": None} == dict(
        format=1,
        method="wasserstein",
        classes=["car", "tree"],
        seed=3,
        selected="local_align",
        stages=None,
    )


def test_test_scores_any_stage_and_dumps_predictions(trained, tmp_path, capsys):
    arguments = ("--work-dir", tmp_path, "--out", tmp_path / "found.pkl", "--show-dir", "shown")
    assert mmuda("test", trained / "config.py", trained / "source/final.pth", *arguments) == 0
    assert (
        f"coco/ap50: {summary(trained)['stages'][0]['target_ap50']:.4f}" in capsys.readouterr().out
    )
    assert (tmp_path / "found.pkl").exists()
    assert len(list(tmp_path.glob("*/shown/*.png"))) == 11


def test_tta_with_one_plain_view_scores_as_without_it(trained, tmp_path, capsys):
    (tmp_path / "tta.py").write_text(
        f"""
_base_ = "{trained}/config.py"
nms = dict(type="nms", iou_threshold=0.5)
tta_model = dict(type="DetTTAModel", tta_cfg=dict(nms=nms, max_per_img=100))
views = [[dict(type="Resize", scale=(160, 96))], [dict(type="RandomFlip", prob=0.0)]]
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="TestTimeAug", transforms=[*views, [dict(type="PackDetInputs")]]),
]
"""
    )
    arguments = (tmp_path / "tta.py", trained / "detector.pth", "--work-dir", tmp_path, "--tta")
    assert mmuda("test", *arguments) == 0
    assert f"ap50: {summary(trained)['stages'][-1]['target_ap50']:.4f}" in capsys.readouterr().out


def test_tta_has_mmdets_default_of_one_flip(trained, tmp_path):
    arguments = dict(config=trained / "config.py", checkpoint=trained / "detector.pth")
    merged = apis.test(**arguments, work_dir=tmp_path, tta=True)["coco/ap50"]
    plain = summary(trained)["stages"][-1]["target_ap50"]
    assert merged != plain and merged == pytest.approx(plain, abs=15)


def test_a_command_prints_nothing_after_its_last_line(scenes, tmp_path):
    command = [sys.executable, "-m", "mmuda", "adapt", "--method", "source", "--iters", "1"]
    command += ["--source", scenes.val, "--target", scenes.target, "--out", tmp_path]
    output = subprocess.check_output([*command, "--detector", DETECTOR], stderr=subprocess.STDOUT)
    assert output.decode().endswith(f"The report is {tmp_path / 'report.html'}\n")


def test_help_imports_no_torch():
    code = "import sys, mmuda.cli; mmuda.cli.build_parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_demo_gains_ten_points_offline(tmp_path, monkeypatch, capsys):
    def no_network(*args):
        raise AssertionError("the demo opened a connection")

    monkeypatch.setattr("socket.socket.connect", no_network)
    monkeypatch.setitem(demo._ALIGNMENT_LR, "guard.checks", 2)  # The checks change no weight.
    stages = run_demo(tmp_path)["stages"]
    assert stages[-1]["target_ap50"] >= stages[0]["target_ap50"] + 10
    printed = capsys.readouterr().out
    assert all(f"after {s['name']}: {s['target_ap50']:.1f}" in printed for s in stages)
    assert read_picture(tmp_path / "before_after.png").width > 1000
