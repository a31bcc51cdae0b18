"""inspect, convert and predict, as a user runs them."""

import errno
import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from exports import LINE, NAMES, coco, export, random_truth, write
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image
from pycocotools.coco import COCO
from test_cli import contents, mmuda

from mmuda import apis
from mmuda.apis.demo import DETECTOR
from mmuda.config import read_config
from mmuda.datasets.discovery.labelled import read_everything
from mmuda.datasets.records import Box, Record
from mmuda.datasets.writers import coco_folder, yolo_folder
from mmuda.engine.run.data import open_run_data
from mmuda.inference.exported import ExportedDetector

YOLO = {"classes.txt": "car\nbus\ncat", "1.jpg": None, "1.txt": LINE + "1 .5 .5 .1 .1\n2 .5 .5 0 1"}


def test_inspect_and_convert_need_no_torch(tmp_path):
    code = (
        "import sys; from mmuda.cli import main; "
        "main(['inspect', '.', '--json', '--classes', 'vehicle=car,bus']); "
        "main(['convert', '.', '--out', 'out.json']); "
        "sys.exit(bool({'torch', 'mmengine'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=write(tmp_path, YOLO), stdout=-1)
    found = json.loads(done.stdout.splitlines()[0])
    assert done.returncode == 0
    assert "1.txt: a box with no area" in found.pop("problems")[0]
    assert found == dict(format="yolo", images=1, boxes={"vehicle": 2}, dropped=1)
    assert COCO(tmp_path / "out.json").loadAnns(1)[0]["bbox"] == [15, 5, 10, 10]


def test_inspect_shows_sizes_and_copies_between_splits(tmp_path, capsys):
    files = {f"{split}.json": coco(f"{split}.jpg") for split in ("train", "val")}
    assert mmuda("inspect", write(tmp_path, files | dict.fromkeys(["train.jpg", "val.jpg"]))) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "2 images, COCO labels; train 1, val 1" in printed
    assert "box's sqrt(area) 10 10 10 10 10" in printed
    assert "1 val images are also in train: val.jpg" in printed


def test_a_conversion_replaces_only_a_conversion_and_never_hides_corrected_labels(tmp_path):
    write(tmp_path, YOLO | {"mine.json": "{}"})
    assert mmuda("convert", tmp_path, "--out", tmp_path / "mine.json") == 2
    for _ in range(2):
        assert mmuda("convert", tmp_path, "--out", tmp_path / "out.json") == 0
    assert mmuda("convert", tmp_path / "out.json", "--out", tmp_path / "out.json") == 2
    write(tmp_path, {"1.txt": LINE + "0 .2 .2 .1 .1\n0 .7 .7 .1 .1"})
    assert apis.inspect(tmp_path)["boxes"] == {"car": 3}
    assert (tmp_path / "mine.json").read_text() == "{}"


def test_a_run_prints_its_splits_and_the_val_images_that_it_also_trains_on(tmp_path, capsys):
    source = export(tmp_path / "source/train", "yolo", random_truth(0)).parent
    export(source / "valid", "yolo", random_truth(1))
    shutil.copytree(source / "valid/images", tmp_path / "target")
    cfg = read_config(DETECTOR)
    for loader in ("train_dataloader", "val_dataloader"):
        cfg[loader]["dataset"]["data_root"] = str(source)
    cfg["target_dataset"]["data_root"] = str(tmp_path / "target")
    assert set(open_run_data(cfg).names) <= set(NAMES)
    printed = capsys.readouterr().out
    assert f"source: 6 images in {source}, YOLO, the train split" in printed
    assert f"val: 6 images in {source}, YOLO, the val split" in printed
    assert "6 of the 6 val images are also in the target" in printed
    assert "also in the source" not in printed


@pytest.fixture
def field(scenes, tmp_path):
    """One scene, stored in four ways, and a broken file."""
    folder, original = tmp_path / "field", scenes.val.with_suffix("") / "0001.png"
    write(folder, {"train/a b/{{x}}'.png": original.read_bytes(), "broken.jpg": "x"})
    cv2.imwrite(str(folder / "a.tif"), cv2.imread(str(original)).astype(np.uint16) * 16)
    Image.open(original).convert("RGBA").save(folder / "a.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.open(original).rotate(90, expand=True).save(folder / "ü.webp", lossless=True, exif=exif)
    return folder


def test_predict_sees_the_same_scene_however_it_is_stored(trained, field, tmp_path, capsys):
    stream = apis.stream_predictions(trained, field, draw=tmp_path / "drawn")
    found = {name: [dict(each, file_name="") for each in boxes] for name, boxes in stream}
    assert list(found) == ["a.png", "a.tif", "train/a b/{{x}}'.png", "ü.webp"]
    assert all(boxes == found["a.png"] != [] for boxes in found.values())
    assert "broken.jpg: not a readable image" in capsys.readouterr().err
    drawn, clean = (cv2.imread(folder / "a.png") for folder in (tmp_path / "drawn", field))
    assert 0 < (drawn != clean).any(axis=2).mean() < 0.8
    assert (cv2.imread(tmp_path / "drawn/a.tif") == drawn).all()
    assert cv2.imread(tmp_path / "drawn/ü.webp").shape == (96, 160, 3)


@pytest.mark.parametrize(("format", "out"), [("coco", "x/a.json"), ("coco", "x"), ("yolo", "x")])
def test_a_model_labelled_set_reads_back_and_is_never_replaced(trained, field, format, out):
    out, before = field.parent / out, contents(field)
    found = apis.predict(trained, field, out, format=format, min_score=0.2)
    records = read_everything(out).records
    boxes = [box for record in records for box in record.boxes]
    assert len(records) == 4
    assert [box.name for box in boxes] == [detection["category"] for detection in found] != []
    sides = [[x1, y1, x2 - x1, y2 - y1] for _, (x1, y1, x2, y2), *_ in boxes]
    np.testing.assert_allclose(sides, [detection["bbox"] for detection in found], atol=1e-3)
    written = contents(field.parent)
    assert any(b"Model-labelled" in (content or b"") for content in written.values())
    assert mmuda("predict", trained, field, "--out", out, "--format", format) == 2
    assert (contents(field.parent), contents(field)) == (written, before)


@pytest.mark.parametrize("writer", [coco_folder, yolo_folder])
def test_class_names_stay_text_in_a_written_set(tmp_path, writer):
    classes = [*NAMES, "010", "- a: b", "two\nlines", "last"]
    boxes = tuple(Box(name, (10, 5, 20, 10)) for name in classes)
    record = Record(write(tmp_path, {"1.jpg": None}) / "1.jpg", 40, 20, boxes)
    with writer(tmp_path / "set", classes, "about") as add:
        add(record.path.relative_to(tmp_path), record)
    assert read_everything(tmp_path / "set").records[0].boxes == boxes


def test_yolo_labels_are_written_where_trainers_look_for_them(tmp_path):
    image = write(tmp_path, {"1.jpg": None}) / "1.jpg"
    expected = {
        "images/a.jpg": "labels/a.txt",
        "images/day/a.jpg": "labels/day/a.txt",
        "images/day/images/a.jpg": "images/day/labels/a.txt",
        "images/images/b/images/c/a.jpg": "images/images/b/labels/c/a.txt",
    }
    with yolo_folder(tmp_path / "set", list(expected), "about") as add:
        for name in expected:  # Each image's box is named after it.
            box = Box(name, (10, 5, 20, 10))
            add(Path(name).relative_to("images"), Record(image, 40, 20, (box,)))
    for number, labels in enumerate(expected.values()):
        assert (tmp_path / "set" / labels).read_text().startswith(f"{number} ")
    records = read_everything(tmp_path / "set").records
    assert {r.boxes[0].name: r.path for r in records} == {n: tmp_path / "set" / n for n in expected}


def test_a_coco_file_without_annotations_is_named_and_not_converted(tmp_path, capsys):
    empty = json.loads(coco("1.jpg")) | dict(annotations=[], categories=[])
    write(tmp_path, {"1.jpg": None, "a.json": json.dumps(empty)})
    assert apis.inspect(tmp_path)["problems"] == [
        f"{tmp_path}/a.json: it lists images, but no boxes"
    ]
    assert mmuda("convert", tmp_path, "--out", tmp_path / "out.json") == 2
    assert "a.json" in capsys.readouterr().err
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    "options",
    [
        ("--draw", "field"),
        ("--draw", "field/drawn"),
        ("--draw", "."),
        ("--draw", "found.json"),
        ("--min-score", "50"),
        ("--format", "yolo"),
        ("--format", "yolo", "--out", "field/set"),
        ("--format", "coco", "--out", "."),
    ],
)
def test_predict_refuses_before_writing_among_the_users_files(trained, field, monkeypatch, options):
    monkeypatch.chdir(field.parent)
    before = contents(field.parent)
    assert mmuda("predict", trained, "field", "--out", "found.json", *options) == 2
    assert contents(field.parent) == before


@pytest.mark.parametrize("format", ["list", "coco"])
def test_predict_keeps_no_detections_in_memory(trained, field, tmp_path, monkeypatch, format):
    sample = DetDataSample(metainfo=dict(img_path=str(field / "a.png")))
    boxes = torch.tensor([[10.0, 5, 20, 15]] * 50)
    found = InstanceData(bboxes=boxes, scores=torch.ones(50), labels=torch.zeros(50, dtype=int))
    peaks = []

    def detect(self, images, total):
        tracemalloc.start()
        for _ in range(2):
            yield from [(sample, found)] * 100
            peaks.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()

    monkeypatch.setattr(ExportedDetector, "detect", detect)
    options = ("--out", tmp_path / "found.json", "--format", format, "--min-score", 0)
    assert mmuda("predict", trained, field, *options) == 0
    assert (tmp_path / "found.json").read_text().count('"score"') == 10_000
    assert peaks[1] - peaks[0] < 200_000  # 5,000 kept detections would take 2 MB.


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt(), 130, "stopped"), (OSError(errno.ENOSPC, "", "run"), 2, "run is full")],
)
def test_an_interrupted_run_prints_how_to_resume(monkeypatch, capsys, error, status, message):
    def interrupt(*arguments):
        raise error

    monkeypatch.setattr("mmuda.cli.run", interrupt)
    assert mmuda("train", "a b.py", "--resume", "old.pth", "--amp") == status
    printed = capsys.readouterr().err
    assert message in printed
    assert printed.endswith("mmuda train 'a b.py' --amp --resume\n")
