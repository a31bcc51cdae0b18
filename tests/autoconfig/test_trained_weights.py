"""`adapt --weights`."""

import json
import os
import pickle
import subprocess
import sys
import types

import pytest
import torch
from composing import boxes_on_blank, composed
from helpers import ROOT, changed, config_with_attributes, edited_copy, summary, weights
from mmengine.config import Config

from mmuda.apis import adapt, export, predict
from mmuda.apis.demo import DETECTOR
from mmuda.config import plain, read_config, write_config
from mmuda.errors import UserError

STOCK_PYTHON = os.environ.get("MMUDA_STOCK_PYTHON")
FASTER = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
MEAN = [90.0, 100.0, 110.0]
CLASSES = ("tree", "car")  # not the source's order


@pytest.fixture(scope="module")
def stock_cfg():
    """A user's mmdet config, with its own scale, anchors and normalisation."""
    cfg = read_config(FASTER)
    cfg["model"] = plain(config_with_attributes(DETECTOR).model)
    cfg["model"]["data_preprocessor"].update(mean=MEAN, bgr_to_rgb=False)
    cfg["model"]["rpn_head"]["anchor_generator"]["scales"] = [3, 5]
    cfg["model"]["roi_head"]["bbox_head"]["num_classes"] = 2
    for loader in ("train_dataloader", "val_dataloader", "test_dataloader"):
        dataset = cfg[loader]["dataset"]
        dataset["metainfo"] = dict(classes=CLASSES)
        next(step for step in dataset["pipeline"] if "scale" in step)["scale"] = (224, 128)
    return cfg


@pytest.fixture
def saved(stock_cfg, tmp_path):
    """Write a checkpoint's meta as mmengine does."""

    def save(**meta):
        text = Config(stock_cfg, format_python_code=False).pretty_text
        meta = dict(dict(cfg=text, dataset_meta=dict(classes=CLASSES)), **meta)
        meta = {key: value for key, value in meta.items() if value is not None}
        torch.save(
            dict(state_dict={"backbone.conv1.weight": torch.ones(1)}, meta=meta), tmp_path / "m.pth"
        )
        return tmp_path / "m.pth"

    return save


def groups(cfg):
    return cfg["train_dataloader"]["dataset"]["classes"]


@pytest.mark.parametrize("detector", [None, "tiny", DETECTOR, FASTER])
def test_the_checkpoints_classes_scale_anchors_and_normalisation_are_kept(saved, scenes, detector):
    cfg = composed(scenes.source, weights=saved(), detector=detector, iters=400)
    assert groups(cfg) == [("tree", ["tree"]), ("car", ["car"])]
    assert cfg["test_pipeline"][1]["scale"] == (224, 128)
    assert cfg["model"]["rpn_head"]["anchor_generator"]["scales"] == [3, 5]
    preprocessor = cfg["model"]["data_preprocessor"]
    assert (preprocessor["mean"], preprocessor["bgr_to_rgb"]) == (MEAN, False)
    assert "Pretrained" not in str(cfg["model"])
    usual = config_with_attributes(
        "mmuda::_base_/methods/wasserstein.py"
    ).stages.global_align.train_cfg
    assert cfg["stages"]["global_align"]["train_cfg"]["max_iters"] == round(usual.max_iters / 2)


def test_the_sources_names_must_be_the_checkpoints_or_be_mapped(saved, tmp_path):
    source = boxes_on_blank(tmp_path, (200, 100), [(30, 30)] * 2, names=("Car", "tree"))
    with pytest.raises(UserError, match=r"boxes of Car, but .* detects tree, car.*--classes"):
        composed(source, weights=saved(), detector=None)
    cfg = composed(source, weights=saved(), detector=None, classes=["car=Car", "tree"])
    assert groups(cfg) == [("tree", ["tree"]), ("car", ["Car"])]
    with pytest.raises(UserError, match="has no class bus"):
        composed(source, weights=saved(), detector=None, classes=["bus=Car"])


def test_a_class_that_the_source_lacks_is_kept(saved, tmp_path, capsys):
    source = boxes_on_blank(tmp_path, (200, 100), [(30, 30)], names=("car",))
    cfg = composed(source, weights=saved(), detector=None)
    assert [name for name, _ in groups(cfg)] == list(CLASSES)
    assert "no source box for tree" in capsys.readouterr().out


def test_a_deeper_networks_weights_are_refused(scenes, tmp_path):
    torch.save({"backbone.layer3.5.conv1.weight": torch.ones(1)}, tmp_path / "r34.pth")
    with pytest.raises(UserError, match=r"no place for: backbone\.layer3\.5"):
        composed(scenes.source, weights=tmp_path / "r34.pth", classes=["car", "tree"])


def test_mmdet_2_and_bare_weights_need_a_config(saved, scenes):
    old = saved(cfg=None, dataset_meta=None, CLASSES=CLASSES, mmdet_version="2.25.0")
    for detector in (None, "r50"):
        with pytest.raises(UserError, match=r"from mmdet 2.*--detector with the mmdet 3 config"):
            composed(scenes.source, weights=old, detector=detector)
    assert groups(composed(scenes.source, weights=old, detector=FASTER))[0][0] == "tree"

    bare = saved(cfg=None, dataset_meta=None)
    with pytest.raises(UserError, match=r"it has no config\. Add --detector"):
        composed(scenes.source, weights=bare, detector=None)
    with pytest.raises(UserError, match="doesn't name its classes"):
        composed(scenes.source, weights=bare)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.onnx", b"\x08\x07", "ONNX"),
        ("a.pkl", pickle.dumps(dict(model={})), "detectron2"),
        ("a.pth", dict(model={"backbone.bottom_up.stem.conv1.weight": 0}), "detectron2"),
        ("a.pth", {"backbone.body.conv1.weight": torch.ones(1)}, "torchvision"),
        ("a.pth", {"conv1.weight": torch.ones(1)}, "not an mmdet detector"),
        ("best.pt", None, "Ultralytics"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_frameworks_are_refused_with_a_way_forward(
    scenes, tmp_path, monkeypatch, name, content, kind
):
    if content is None:
        module = types.ModuleType("ultralytics")
        module.DetectionModel = type("DetectionModel", (), {"__module__": "ultralytics"})
        monkeypatch.setitem(sys.modules, "ultralytics", module)
        content = dict(model=module.DetectionModel())
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(UserError, match=f"{kind}.*Leave out --weights"):
        composed(scenes.source, weights=path)


def test_an_earlier_run_is_adapted_further_from_its_folder(trained, scenes, tmp_path):
    options = dict(method="wasserstein", weights=trained, select="last", iters=5)
    adapt(scenes.source, scenes.target, tmp_path / "run", **options)
    assert summary(tmp_path / "run")["stages"][0]["iters"] == 0
    assert not changed(
        weights(trained / "detector.pth"), weights(tmp_path / "run/source/final.pth")
    )
    assert changed(weights(trained / "detector.pth"), weights(tmp_path / "run/detector.pth"))
    assert (tmp_path / "run/detector.py").read_text() == (trained / "detector.py").read_text()


@pytest.mark.skipif(
    not STOCK_PYTHON, reason="MMUDA_STOCK_PYTHON names no Python with compiled mmcv"
)
def test_before_adaptation_predictions_equal_stock_mmdets(stock_cfg, scenes, tmp_path):
    labels = edited_copy(scenes.val, tmp_path / "a.json", lambda coco: coco["categories"].reverse())
    cfg = plain(stock_cfg) | dict.fromkeys(("val_dataloader", "val_cfg", "val_evaluator"))
    cfg["train_dataloader"].update(num_workers=0, persistent_workers=False)
    cfg["train_dataloader"]["dataset"].update(
        data_root="", ann_file=str(labels), data_prefix=dict(img=str(labels.with_suffix("")))
    )
    cfg["train_cfg"]["max_epochs"], cfg["randomness"] = 1, dict(seed=0)
    cfg["model"]["test_cfg"]["rcnn"]["max_per_img"] = 5
    write_config(tmp_path / "mine.py", cfg)
    stock, images = tmp_path / "stock", scenes.val.with_suffix("")
    command = [STOCK_PYTHON, ROOT / "tests/stock_training.py", tmp_path / "mine.py", stock, images]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    theirs = json.loads((stock / "found.json").read_text())

    for name, detector in (("alone", None), ("dumped", stock / "mine.py")):
        run, options = tmp_path / name, dict(detector=detector, weights=stock / "epoch_1.pth")
        adapt(scenes.source, scenes.target, run, method="source", **options)
        export(run / "source/final.pth", run / "before")
        ours = predict(run / "before", images)
        assert len(ours) == 5 * len(theirs)
        for image, expected in theirs.items():
            found = [box for box in ours if box["file_name"] == image]
            assert [box["category"] for box in found] == [CLASSES[n] for n in expected["labels"]]
            assert [box["score"] for box in found] == pytest.approx(expected["scores"], abs=1e-4)
            for box, (x1, y1, x2, y2) in zip(found, expected["bboxes"], strict=True):
                assert box["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.01)
