"""`adapt --detector`: any mmdet config, and what follows the source data."""

import re

import pytest
import torch
from composing import boxes_on_blank, composed
from helpers import ROOT, summary
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.dataset import Compose
from torchvision.ops import box_iou

from mmuda.apis import adapt, evaluate
from mmuda.config import read_config, walk, write_config
from mmuda.errors import UserError
from mmuda.inference.spec import DetectorSpec

FASTER = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
RETINANET = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"
TINY = read_config("mmuda::presets/tiny.py")


def resized_box(cfg, labels, side):
    """The side of a box once the test pipeline has really run."""
    sample = Compose(cfg["test_pipeline"])(dict(img_path=str(labels.parent / "train/a.png")))
    return side * sample["data_samples"].scale_factor[0]


@pytest.mark.parametrize("domain", ["dhaka", "carla", "pbc"])
def test_the_benchmarks_data_leave_the_tiny_preset_as_it_is(domain):
    data = ROOT.parent / "shared/data" / domain
    if not data.is_dir():
        pytest.skip("../shared is absent")
    cfg = composed(data)
    for key in ("model", "train_pipeline", "test_pipeline", "train_cfg", "param_scheduler"):
        assert cfg[key] == TINY[key]


def test_small_objects_in_large_images_raise_the_scale_and_val_has_no_say(tmp_path, capsys):
    source = boxes_on_blank(tmp_path / "source", (3000, 2000), [(30, 30)] * 4)
    val = boxes_on_blank(tmp_path / "val", (200, 200), [(150, 150)])
    cfg = composed(source, val=val)
    assert "image size: longer side up to 1536 (the config's own: 512)" in capsys.readouterr().out
    assert resized_box(cfg, source, 30) >= 12
    assert cfg["val_dataloader"]["dataset"]["pipeline"] == cfg["test_pipeline"]
    assert cfg["train_dataloader"]["dataset"]["pipeline"][2]["scale"] == (1536, 1536)
    assert cfg | {"val_dataloader": None} == composed(source)


def test_boxes_that_would_vanish_stop_the_run_with_a_fix_that_works(tmp_path):
    source = boxes_on_blank(tmp_path, (6000, 1000), [(16, 16)] * 4)
    with pytest.raises(UserError, match="below 8 pixels") as refusal:
        composed(source)
    size = int(re.search(r"--cfg-options image_size=(\d+)", str(refusal.value))[1])
    assert resized_box(composed(source, cfg_options={"image_size": size}), source, 16) >= 8


@pytest.mark.parametrize("detector", ["tiny", RETINANET])
@pytest.mark.parametrize("box", [(8, 120), (200, 14), (500, 480)])
def test_anchors_reach_the_sources_boxes(tmp_path, detector, box):
    source = boxes_on_blank(tmp_path, (512, 512), [box] * 3)
    cfg = composed(source, detector=detector)
    generator = next(n["anchor_generator"] for n in walk(cfg["model"]) if "anchor_generator" in n)
    anchors = torch.cat(TASK_UTILS.build(generator).base_anchors)
    half = torch.tensor([box]) * resized_box(cfg, source, 0.5)
    assert box_iou(torch.cat([-half, half], dim=1), anchors).max() >= 0.4


def test_a_dense_source_raises_the_cap_and_options_win(tmp_path):
    source = boxes_on_blank(tmp_path, (3000, 2000), [(10, 200)] * 260)
    test_cfg = composed(source)["model"]["test_cfg"]
    assert 260 < test_cfg["rcnn"]["max_per_img"] < test_cfg["rpn"]["max_per_img"]
    detr = composed(source, detector="mmdet::detr/detr_r18_8xb2-500e_coco.py")["model"]
    assert detr["num_queries"] == detr["test_cfg"]["max_per_img"] > 260

    options = {
        "model.test_cfg.rcnn.max_per_img": 7,
        "model.rpn_head.anchor_generator.scales": [9],
        "test_pipeline.1.scale": (640, 640),
    }
    cfg = composed(source, val=source, cfg_options=options)
    assert cfg["model"]["test_cfg"]["rcnn"]["max_per_img"] == 7
    assert cfg["model"]["rpn_head"]["anchor_generator"]["scales"] == [9]
    assert cfg["val_dataloader"]["dataset"]["pipeline"][1]["scale"] == (640, 640)


def test_a_stock_schedule_becomes_a_short_one_that_iters_scales(scenes, tmp_path):
    cfg = composed(scenes.source, detector=FASTER)
    assert cfg["train_cfg"] == dict(type="IterBasedTrainLoop", max_iters=800, val_interval=800)
    assert not any(scheduler["by_epoch"] for scheduler in cfg["param_scheduler"])
    # mmdet's 0.02 is for 16 images.
    assert (
        cfg["optim_wrapper"]["optimizer"]["lr"] / cfg["train_dataloader"]["batch_size"] == 0.00125
    )
    assert "coco" not in str({key: cfg[key] for key in cfg if key != "stages"})

    halved = composed(scenes.source, detector=FASTER, iters=400)
    assert halved["train_cfg"]["max_iters"] == 400
    assert halved["param_scheduler"][0]["end"] * 2 == cfg["param_scheduler"][0]["end"]

    (tmp_path / "mine.py").write_text(
        f"_base_ = {FASTER!r}\nlauncher = 'pytorch'\nresume = True\n"
        "train_dataloader = dict(dataset=dict(metainfo=dict(classes=('car',))))\n"
        "optim_wrapper = dict(optimizer=dict(lr=0.003))"
    )
    mine = composed(scenes.source, detector=tmp_path / "mine.py")
    assert mine["optim_wrapper"]["optimizer"]["lr"] == 0.003
    assert (mine["train_dataloader"]["batch_size"], mine["resume"]) == (2, False)
    assert "launcher" not in mine


def test_mask_rcnn_loses_its_masks(scenes):
    cfg = composed(scenes.source, detector="mmdet::gn+ws/mask-rcnn_r50_fpn_gn-ws-all_2x_coco.py")
    assert not MODELS.build(cfg["model"]["roi_head"] | dict(train_cfg=None)).with_mask
    assert not any(node.get("with_mask") for node in walk(cfg["train_dataloader"]))


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        ("r101", "neither a preset"),
        ("best.pth", "goes in --weights"),
        ("absent.py", "can't be read"),
        ("mmdet::solo/solo_r50_fpn_1x_coco.py", "needs masks"),
        ("mmdet::rpn/rpn_r50_fpn_1x_coco.py", "half of a detector"),
        ("mmuda::_base_/methods/dss.py", "no model"),
    ],
)
def test_what_is_no_box_detector_is_refused(scenes, detector, message):
    with pytest.raises(UserError, match=message):
        composed(scenes.source, detector=detector)


def test_ssd_predicts(scenes):
    cfg = composed(
        scenes.source, detector="mmdet::ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py"
    )
    sample = DetDataSample(metainfo=dict(img_shape=(64, 64), scale_factor=(1, 1)))
    model = MODELS.build(ConfigDict(cfg["model"])).eval()
    model.bbox_head.test_cfg.update(score_thr=0, nms_pre=5)
    assert len(model.predict(torch.rand(1, 3, 64, 64), [sample])[0].pred_instances)


def test_an_export_trains_anew_from_a_pretrained_backbone(scenes, tmp_path):
    exported = DetectorSpec.from_config(TINY | dict(class_groups=[("a", ["a"])]))
    write_config(tmp_path / "detector.py", exported.to_config())
    cfg = composed(
        scenes.source, detector=tmp_path / "detector.py", cfg_options=dict(image_size=512)
    )
    assert cfg["model"]["backbone"]["init_cfg"]["checkpoint"] == "torchvision://resnet18"
    assert cfg["train_pipeline"] == TINY["train_pipeline"]


def test_a_one_stage_config_with_mosaics_adapts_and_exports(scenes, tmp_path):
    options = {"image_size": 128, "train_dataloader.batch_size": 2}
    adapt(
        scenes.source,
        scenes.target,
        tmp_path,
        method="wasserstein",
        detector="mmdet::yolox/yolox_nano_8xb8-300e_coco.py",
        select="last",
        iters=2,
        cfg_options=options,
    )
    assert [stage["name"] for stage in summary(tmp_path)["stages"]] == ["source", "global_align"]
    assert read_config(tmp_path / "detector.py")["model"]["bbox_head"]["num_classes"] == 2
    assert list(evaluate(tmp_path, scenes.val)["per_class"]) == ["car", "tree"]
