"""A sample of benchmarks/detector_sweep.py, and the bridges that some families need."""

import re
from pathlib import Path
from statistics import mean

import mmdet
import pytest
import torch
from composing import composed
from helpers import ROOT
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.registry import MODELS

from benchmarks.detector_families import CONFIGS, LEFT_OUT
from benchmarks.detector_sweep import run_detector
from benchmarks.small_detectors import shallow_resnets, small_config
from mmuda.checkpoint import init_weights
from mmuda.config import read_config, write_config
from mmuda.engine.guard.views import detect_in_views, guard_views
from mmuda.errors import UserError
from mmuda.inference.predictor import Predictor
from mmuda.inference.spec import DetectorSpec
from mmuda.report.charts import logged_scalars

pytestmark = pytest.mark.filterwarnings("ignore:torch.meshgrid")  # mmdet's call, raised in torch
# Each needs an op or a bridge of its own.
SAMPLE = [
    *("centernet", "crowddet", "dyhead", "gn+ws", "guided_anchoring", "ld"),
    "simple_copy_paste",
]


def first_config(family):
    return f"{family}/{CONFIGS[family][0]}"


@pytest.mark.parametrize("family", SAMPLE)
def test_a_family_adapts_exports_and_predicts(tmp_path, family):
    stages = run_detector(first_config(family), tmp_path, dss=SAMPLE.index(family) % 2 == 0)
    assert {"source", "global_align", "self_training"} <= set(stages)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "family", ["autoassign", "carafe", "dcn", "dcnv2", "dino", "free_anchor", "tood", *SAMPLE]
)
def test_a_family_adapts_in_mixed_precision(tmp_path, family):
    assert "self_training" in run_detector(first_config(family), tmp_path, dss=True, amp=True)


@pytest.mark.parametrize("family", ["rtmdet", "detr"])
@shallow_resnets()
def test_a_mean_teacher_gives_pseudo_labels_by_default(quick_adapt, scenes, tmp_path, family):
    write_config(config := tmp_path / "detector.py", small_config(first_config(family)))
    options = {
        "image_size": 160,
        "optim_wrapper.optimizer.lr": 0.004 if family == "rtmdet" else 1e-4,
    }
    options |= {"stages.self_training.train_cfg.max_iters": 4}
    settings = dict(method="mean-teacher", detector=config, iters=30, cfg_options=options)
    quick_adapt(tmp_path / "run", target=scenes.val.with_suffix(""), **settings)
    logged = logged_scalars(tmp_path / "run/self_training")["target_boxes"]
    assert 0 < mean(boxes_per_image for _, boxes_per_image in logged) < 20


def test_the_sweep_and_the_manual_account_for_every_folder_of_mmdets_configs():
    shipped = Path(mmdet.__file__).parent / ".mim/configs"
    folders = {path.name for path in shipped.iterdir() if any(path.glob("*.py"))}
    assert sorted([*CONFIGS, *" ".join(LEFT_OUT.values()).split()]) == sorted(folders)
    assert all((shipped / name / f"{c}.py").is_file() for name in CONFIGS for c in CONFIGS[name])
    assert folders <= set(re.findall("`(.+?)`", (ROOT / "docs/detectors.md").read_text()))


@pytest.mark.parametrize(
    "setting", ["dss={}", "compile={}", "compile=True", "fast_path=False", "fresh_weights=[]"]
)
def test_an_empty_or_false_setting_of_a_stock_config_is_kept(scenes, tmp_path, setting):
    config = tmp_path / "detector.py"
    config.write_text(
        f"_base_ = 'mmdet::retinanet/retinanet_r18_fpn_1x_coco.py'\nload_from = 'a.pth'\n{setting}"
    )
    key = setting.partition("=")[0]
    assert composed(scenes.source, detector=config)[key] == read_config(config)[key]


@pytest.mark.parametrize(
    ("family", "runs"), [("cascade_rcnn", True), ("cascade_rpn", False), ("sparse_rcnn", False)]
)
def test_phase_2_is_left_out_without_a_plain_rpn(scenes, family, runs):
    cfg = composed(scenes.source, detector=f"mmdet::{first_config(family)}.py")
    assert bool(cfg["stages"]["local_align"]) == runs


def test_tood_uses_its_own_assigner_though_the_run_has_no_epochs(scenes):
    cfg = composed(scenes.source, detector=f"mmdet::{first_config('tood')}.py")
    assert cfg["model"]["train_cfg"]["initial_epoch"] == 0


def test_an_export_of_pvt_names_no_checkpoint_to_download():
    cfg = read_config(f"mmdet::{first_config('pvt')}.py")
    assert "https://" in str(cfg["model"])
    assert "https://" not in str(DetectorSpec.from_config(cfg).to_config()["model"])


@pytest.mark.parametrize(
    "family", ["dcnv2", "detectors", "empirical_attention", "gcnet", "tridentnet"]
)
@shallow_resnets()
def test_a_backbone_with_added_layers_starts_from_a_plain_resnet(tmp_path, family):
    backbone = small_config(first_config(family))["model"]["backbone"]
    sizes = {key: backbone[key] for key in ("depth", "base_channels", "stem_channels")}
    state = MODELS.build(dict(type="ResNet", **sizes)).state_dict()
    torch.save(state, tmp_path / "resnet.pth")
    backbone["init_cfg"] = dict(type="Pretrained", checkpoint=str(tmp_path / "resnet.pth"))
    init_weights(built := MODELS.build(ConfigDict(backbone)))
    assert torch.equal(built.layer3[1].conv2.weight, state["layer3.1.conv2.weight"])


def test_the_guard_gets_centernets_boxes_in_the_padded_image():
    detector = MODELS.build(ConfigDict(small_config(first_config("centernet"))["model"])).eval()
    image, rows = torch.rand(3, 64, 64) * 255, []
    for border in [(0, 64, 0, 64), (8, 56, 12, 52)]:
        sample = DetDataSample(metainfo=dict(img_shape=(64, 64), border=border))
        packed = dict(inputs=image, data_samples=sample)
        rows.append(detect_in_views(Predictor(detector), packed, guard_views(flip=True)))
    assert rows[0][0] and rows[0] == rows[1]


def test_crowddet_refuses_several_classes():
    with pytest.raises(UserError, match="CrowdDet detects one class"):
        MODELS.build(dict(type="MultiInstanceBBoxHead", num_classes=2))


def test_paa_separates_losses_whose_variance_float32_loses():
    head = MODELS.build(ConfigDict(small_config(first_config("paa"))["model"]["bbox_head"]))
    losses = torch.tensor([5.6476469, 5.74896765, 5.9256506, 6.0901618, 6.59837961])
    zeros, anchors = torch.zeros(5, dtype=torch.long), [torch.zeros(5, 4)]
    weights = torch.ones(5), torch.ones(5, 4)
    labels, *_ = head.paa_reassign(losses, zeros, *weights, torch.arange(5), zeros, anchors)
    assert (labels[0], labels[-1]) == (0, head.num_classes)
