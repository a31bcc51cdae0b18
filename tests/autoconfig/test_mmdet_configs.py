"""mmdet's own configs, inherited with `mmdet::`, with their data sets, epochs and hooks."""

import pytest
import torch
from helpers import changed, config_with_attributes, edited_copy, weights
from mmengine.registry import MODELS

from benchmarks.small_detectors import shallow_resnets, small_config
from mmuda.apis import evaluate, train
from mmuda.config import read_config, set_class_count, walk, write_config
from mmuda.errors import UserError

RETINANET = "retinanet/retinanet_r18_fpn_1x_coco"
WASSERSTEIN = "mmuda::_base_/methods/wasserstein.py"
DETECTORS = [
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco",
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco",
    RETINANET,
    "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco",
    "rtmdet/rtmdet_tiny_8xb32-300e_coco",
    "yolox/yolox_nano_8xb8-300e_coco",
    "detr/detr_r18_8xb2-500e_coco",
]


@pytest.fixture(autouse=True)
def _shallow():
    with shallow_resnets():
        yield


def stock_config(path, scenes, base, method="", val=None):
    """A narrow version of the detector, which trains for two iterations on the scenes."""
    path.write_text(f"_base_ = {[f'mmdet::{base}.py', *filter(None, [method])]}\n")
    cfg = read_config(path)
    cfg["model"] = small_config(base)["model"]
    for loader, labels in (("train_dataloader", scenes.val), ("val_dataloader", val or scenes.val)):
        cfg[loader].update(batch_size=2, num_workers=0, persistent_workers=False)
        next(node for node in walk(cfg[loader]) if "ann_file" in node).update(
            data_root="",
            ann_file=str(labels),
            data_prefix=dict(img=str(labels.with_suffix(""))),
            metainfo=dict(classes=("car", "tree")),
            indices=4,
        )
    size = (160, 160)  # At 128, FCOS's last level has one pixel, which GroupNorm refuses.
    small = dict(scale=size, scales=[size], img_scale=size, crop_size=size, size=size)
    pipelines = [cfg[key] for key in cfg if key not in ("model", "stages")]
    for node in walk(pipelines):
        node.update({key: value for key, value in small.items() if key in node})
    for node in walk(cfg["model"]):
        node.update({key: 1 for key in ("num_layers", "stacked_convs") if key in node})
    set_class_count(cfg["model"], 2)
    cfg["val_evaluator"]["ann_file"] = str(val or scenes.val)
    cfg["train_cfg"]["max_epochs"] = 1
    cfg["target_dataset"] = dict(data_root=str(scenes.target))
    write_config(path, cfg)
    return path


@pytest.mark.parametrize("base", DETECTORS, ids=lambda base: base.partition("/")[0])
def test_dss_and_phase_1_train_and_export(scenes, tmp_path, base):
    config, run = stock_config(tmp_path / "c.py", scenes, base, WASSERSTEIN), tmp_path / "run"
    options = {
        "dss.mode": "normalize",
        "stages.local_align": None,
        "stages.global_align.train_cfg": dict(max_iters=3, warmup_iters=0, critic_steps=1),
    }
    stages = train(config, work_dir=run, amp=True, cfg_options=options)["stages"]
    assert [stage["iters"] for stage in stages] == [2, 3]
    source, aligned = (weights(run / stage["name"] / "final.pth") for stage in stages)
    assert any(key.endswith("dss_scale") for key in source)
    assert {key.partition(".")[0] for key in changed(source, aligned)} == {"backbone"}

    exported = config_with_attributes(run / "detector.py")
    assert "custom_imports" not in exported
    MODELS.build(exported.model).load_state_dict(weights(run / "detector.pth"), strict=True)
    assert list(evaluate(run, scenes.val)["per_class"]) == ["car", "tree"]


def test_a_plain_config_trains_in_mmdets_layout(scenes, tmp_path):
    run = tmp_path / "run"
    [stage] = train(stock_config(tmp_path / "c.py", scenes, RETINANET), work_dir=run)["stages"]
    assert stage["iters"] == 2
    assert not changed(weights(run / "epoch_1.pth"), weights(run / "detector.pth"))


def test_phase_2_is_refused_before_a_one_stage_detector_trains(scenes, tmp_path):
    config = stock_config(tmp_path / "c.py", scenes, RETINANET, WASSERSTEIN)
    with pytest.raises(UserError, match="region proposal network"):
        train(config, work_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_stock_data_sets_that_would_disagree_on_labels_are_refused(scenes, tmp_path):
    val = edited_copy(scenes.val, tmp_path / "val.json", lambda coco: coco["categories"].reverse())
    config = stock_config(tmp_path / "c.py", scenes, RETINANET, WASSERSTEIN, val)
    with pytest.raises(UserError, match="numbers its classes tree, car"):
        train(config, work_dir=tmp_path / "run")


def test_ways_to_save_memory_reach_adaptation_and_change_no_result(quick_adapt, tmp_path):
    ways = {
        "plain": {},
        "with_cp": {"model.backbone.with_cp": True},
        "checkpointed": dict(activation_checkpointing=["backbone.layer2"]),
        "folded": dict(efficient_conv_bn_eval=["backbone"]),
    }
    for name, options in ways.items():
        options |= {"model.backbone.norm_eval": True}
        quick_adapt(tmp_path / name, method="bdc", iters=4, cfg_options=options)
        both = (weights(tmp_path / run / "detector.pth") for run in ("plain", name))
        torch.testing.assert_close(*both, atol=2e-2, rtol=0)
