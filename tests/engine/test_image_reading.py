"""Training, `predict` and mmdet's tools see the same pixels."""

import json
import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import torch
from helpers import changed, config_with_attributes, weights
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.dataset import Compose
from PIL import Image

from mmuda.apis import export, predict, train
from mmuda.apis.demo import DETECTOR
from mmuda.config import read_config, write_config
from mmuda.config.pipelines import inference_pipeline
from mmuda.datasets.discovery.labelled import read_everything
from mmuda.datasets.images.headers import read_header
from mmuda.datasets.loading import LoadPixels
from mmuda.datasets.pixels import read_pixels
from mmuda.engine.run.training import train_stage
from mmuda.report.page import data_url

STOCK_PYTHON = os.environ.get("MMUDA_STOCK_PYTHON")
SHORT = dict(method="source", iters=3)
NEW_KEYS = ("stretch_contrast", "test_pipeline", "visualizer", "default_hooks", "custom_imports")


def copy_of_source(scenes, folder, change):
    """The COCO file of a few source images, each of which `change` rewrites."""
    coco = json.loads(scenes.source.read_text())
    coco["images"] = coco["images"][:4]
    kept = {image["id"] for image in coco["images"]}
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] in kept]
    folder.mkdir()
    for image in coco["images"]:
        original = scenes.source.with_suffix("") / image["file_name"]
        cv2.imwrite(str(folder / original.name), change(original))
    folder.with_suffix(".json").write_text(json.dumps(coco))
    return folder.with_suffix(".json")


def narrow(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) * np.uint16(2) + 7000


@pytest.fixture(scope="module")
def thermal(scenes, tmp_path_factory):
    return copy_of_source(scenes, tmp_path_factory.mktemp("thermal") / "frames", narrow)


@pytest.fixture(scope="module")
def thermal_run(quick_adapt, thermal):
    quick_adapt(run := thermal.parent / "run", thermal, thermal.with_suffix(""), **SHORT)
    return run


def scores_in_mmdet(run, image):
    model = init_detector(str(run / "detector.py"), str(run / "detector.pth"), device="cpu")
    return inference_detector(model, image).pred_instances.scores.tolist()


def scores_in_mmuda(run, image):
    scores = [box["score"] for box in predict(run, image)]
    assert scores
    return pytest.approx(scores, abs=1e-4)


def test_training_predict_and_mmdet_agree_on_thermal_images(
    quick_adapt, scenes, thermal, thermal_run, tmp_path
):
    frames = thermal.with_suffix("")
    scaled = copy_of_source(scenes, tmp_path / "8", lambda path: read_pixels(frames / path.name))
    quick_adapt(tmp_path / "run", scaled, tmp_path / "8", **SHORT)
    assert not changed(*(weights(run / "detector.pth") for run in (thermal_run, tmp_path / "run")))
    expected = scores_in_mmuda(tmp_path / "run", tmp_path / "8/0001.png")

    export(thermal_run / "source/final.pth", tmp_path / "again")
    for run in (thermal_run, tmp_path / "again"):
        assert [box["score"] for box in predict(run, frames / "0001.png")] == expected
        assert scores_in_mmdet(run, str(frames / "0001.png")) == expected
    inferencer = DetInferencer(str(run / "detector.py"), str(run / "detector.pth"), device="cpu")
    assert inferencer(str(frames / "0001.png"))["predictions"][0]["scores"] == expected


def as_release_030(run):
    """It recorded no scaling, and its exports had the stock loader."""
    exported = read_config(run / "detector.py")
    exported["test_dataloader"]["dataset"]["pipeline"][0] = dict(type="LoadImageFromFile")
    write_config(run / "detector.py", {k: v for k, v in exported.items() if k not in NEW_KEYS})
    for path in run.glob("source/*.pth"):
        checkpoint = torch.load(path, weights_only=True)
        del checkpoint["meta"]["detector"]["stretch_contrast"]
        torch.save(checkpoint, path)
    return run


def test_what_release_030_stored_keeps_its_pixels(
    quick_adapt, thermal, thermal_run, tmp_path, monkeypatch
):
    run = as_release_030(shutil.copytree(thermal_run, tmp_path / "run"))
    frame = thermal.with_suffix("") / "0001.png"
    then = np.dstack([cv2.imread(str(frame), cv2.IMREAD_UNCHANGED) >> 6] * 3).astype(np.uint8)
    expected = pytest.approx(scores_in_mmdet(run, then), abs=1e-4)
    assert [box["score"] for box in predict(run, frame)] == expected
    export(run / "source/final.pth", tmp_path / "again")
    assert scores_in_mmdet(tmp_path / "again", str(frame)) == expected

    contrasts, load = [], LoadPixels.transform

    def watched(loader, results):
        contrasts.append(np.ptp((loaded := load(loader, results))["img"]))
        return loaded

    monkeypatch.setattr(LoadPixels, "transform", watched)
    quick_adapt(tmp_path / "later", thermal, frame.parent, weights=run, method="bdc", iters=2)
    for name in ("summary.json", "detector.pth", "source/result.json"):
        (run / name).unlink()
    train(run / "config.py", work_dir=run, resume=True)
    assert 0 < max(contrasts) <= 8
    for folder in (run, tmp_path / "later"):
        assert config_with_attributes(folder / "detector.py").stretch_contrast is False


IN_STOCK_MMDET = """
import json, sys, cv2
from mmdet.apis import DetInferencer, inference_detector, init_detector
ordinary, thermal, image, out = sys.argv[1:]
files = lambda run: (run + "/detector.py", run + "/detector.pth")
drawn = DetInferencer(*files(ordinary), device="cpu", show_progress=False)(image, out_dir=out)
model = init_detector(*files(thermal), device="cpu")
try:
    error = inference_detector(model, image) and ""
except ValueError as refusal:
    error = str(refusal)
from_array = inference_detector(model, cv2.imread(image)).pred_instances.scores.tolist()
print(json.dumps([drawn["predictions"][0]["scores"], from_array, error]))
"""


@pytest.mark.skipif(not STOCK_PYTHON, reason="MMUDA_STOCK_PYTHON names no stock mmdet")
def test_without_mmuda_the_inferencer_draws_and_a_thermal_export_refuses_paths(
    trained, thermal_run, scenes, tmp_path
):
    image = scenes.val.with_suffix("") / "0001.png"
    command = [STOCK_PYTHON, "-I", "-c", IN_STOCK_MMDET, trained, thermal_run, image, tmp_path]
    drawn, from_array, error = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert drawn == scores_in_mmuda(trained, image)
    assert (tmp_path / "vis/0001.png").exists()
    assert from_array == scores_in_mmuda(thermal_run, image)
    assert "mmuda is not supported" in error


def test_a_plain_config_that_only_trains_is_exported_with_its_pixels(thermal, tmp_path, capsys):
    labels = shutil.copy(thermal, tmp_path)
    frames = shutil.copytree(thermal.with_suffix(""), tmp_path / "frames")
    (frames / "0002.png").unlink()
    demo = read_config(DETECTOR)
    demo["model"]["roi_head"]["bbox_head"]["num_classes"] = 2
    dataset = dict(type="CocoDataset", metainfo=dict(classes=("car", "tree")), ann_file=labels)
    dataset |= dict(data_prefix=dict(img=str(frames)), pipeline=demo["train_pipeline"])
    cfg = dict(
        model=demo["model"],
        train_dataloader=dict(batch_size=2, sampler=dict(type="DefaultSampler"), dataset=dataset),
        train_cfg=dict(type="EpochBasedTrainLoop", max_epochs=1),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=1e-3)),
    )
    write_config(tmp_path / "plain.py", cfg)
    train(tmp_path / "plain.py", work_dir=(run := tmp_path / "run"))
    assert (run / "epoch_1.pth").exists()
    assert f"skipped {frames}/0002.png: missing" in capsys.readouterr().err
    frame = frames / "0001.png"
    export(run / "epoch_1.pth", tmp_path / "again", config=tmp_path / "plain.py")
    for folder in (run, tmp_path / "again"):
        assert scores_in_mmdet(folder, str(frame)) == scores_in_mmuda(run, frame)


@pytest.mark.parametrize(
    "name",
    [
        "faster_rcnn/faster-rcnn_r50_fpn_ms-3x_coco.py",
        "detr/detr_r50_8xb2-150e_coco.py",
        "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        "yolox/yolox_s_8xb8-300e_coco.py",
        "ssd/ssd300_coco.py",
    ],
)
def test_a_derived_test_pipeline_prepares_an_image_as_mmdets_own_does(name, scenes):
    cfg = read_config(f"mmdet::{name}")
    own, derived = (
        Compose(inference_pipeline(each))(dict(img_path=str(scenes.target / "0001.png"), img_id=0))
        for each in (cfg, dict(train_dataloader=cfg["train_dataloader"]))
    )
    assert torch.equal(derived["inputs"], own["inputs"])


def test_predict_draws_and_labels_every_kind_of_image(trained, scenes, tmp_path, capsys):
    (field := tmp_path / "field").mkdir()
    picture = Image.open(scenes.target / "0001.png")
    sizes = dict.fromkeys(("a.avif", "b.heic", "c.jpe", "d.mpo"), picture.size)
    sizes |= {"tall.png": (2, 1000), "wide.png": (1000, 2)}
    for name, size in sizes.items():
        picture.resize(size).save(field / name)
    Image.new("L", picture.size).save(field / "a_mask.png")
    for format in ("coco", "yolo"):
        predict(trained, field, tmp_path / format, format=format, draw=tmp_path / "drawn")
        records = read_everything(tmp_path / format).records
        assert {each.path.name: (each.width, each.height) for each in records} == sizes
    assert {name: read_header(tmp_path / "drawn" / name)[:2] for name in sizes} == sizes
    assert data_url(Image.new("RGB", (12_000, 8))).startswith("data:image/jpeg")
    assert "passed over 1 masks" in capsys.readouterr().err


@pytest.mark.report
def test_a_run_outlives_images_that_are_deleted(
    quick_adapt, thermal, tmp_path, monkeypatch, capsys
):
    labels = shutil.copy(thermal, tmp_path)
    frames = shutil.copytree(thermal.with_suffix(""), tmp_path / "frames")

    def delete_and_run(*args, **options):
        (frames / "0002.png").unlink()
        return train_stage(*args, **options)

    monkeypatch.setattr("mmuda.engine.run.reuse.train_stage", delete_and_run)
    quick_adapt(tmp_path / "run", labels, frames, **SHORT)
    printed = capsys.readouterr()
    assert f"skipped {frames}/0002.png: missing" in printed.err
    assert "The report lacks" not in printed.out
