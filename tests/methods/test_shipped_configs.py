from pathlib import Path

import pytest
import torch
from helpers import ROOT, config_with_attributes, shrunk, weights
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from torchvision.models import vgg

from mmuda.apis import train
from mmuda.checkpoint import init_weights, read_checkpoint
from mmuda.config import read_config, write_config
from mmuda.engine.run.data import open_run_data
from mmuda.engine.run.image_reading import detector_of_run
from mmuda.engine.run.plan import plan_stages
from mmuda.engine.run.preflight import build_parts
from mmuda.errors import UserError

CONFIGS = ROOT / "configs"
PAPER_CONFIGS = sorted(path for path in CONFIGS.glob("[!_]*/*k_*.py"))


@pytest.mark.parametrize("path", PAPER_CONFIGS, ids=lambda path: path.stem)
def test_every_stage_of_a_paper_config_builds_and_its_readme_lists_it(benchmarks, path):
    cfg = read_config(path)
    class_map = open_run_data(cfg)
    classes = class_map.names
    assert len(classes) == (8 if "foggy" in path.stem else 1)
    cfg["work_dir"] = "run"
    for stage in plan_stages(cfg, detector_of_run(cfg, class_map)):
        with torch.device("meta"):  # At full size, but with no memory to fill.
            build_parts(stage)
    assert f"({path.name})" in (path.parent / "README.md").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "wasserstein/wasserstein_faster-rcnn_vgg16_70k_cityscapes-to-foggy",
        "adversarial/bdc_faster-rcnn_vgg16_70k_sim10k-to-cityscapes",
        "adversarial/da-faster_faster-rcnn_vgg16_70k_cityscapes-to-foggy",
        "adversarial/swda_faster-rcnn_vgg16_70k_sim10k-to-cityscapes",
        "adversarial/swda-global-context_faster-rcnn_vgg16_70k_cityscapes-to-foggy",
        "dss/dss_faster-rcnn_r50_fpn_24k_cityscapes-to-foggy-all",
        "dss/dss-source_faster-rcnn_r50-coco_fpn_24k_kitti-to-cityscapes",
        "oracle/oracle_faster-rcnn_r50_fpn_24k_sim8k-to-cityscapes",
        "self_training/mean-teacher_faster-rcnn_r50_fpn_24k_sim10k-to-cityscapes",
        "htcn/htcn_faster-rcnn_vgg16_70k_kitti-to-cityscapes",
        "scda/scda_faster-rcnn_vgg16_10k_sim10k-to-cityscapes",
        "divmatch/divmatch_faster-rcnn_vgg16_80k_cityscapes-to-foggy",
        "progressive/progressive_faster-rcnn_vgg16_70k_sim10k-to-cityscapes",
        "source_only/faster-rcnn_r50_fpn_24k_sim8k-to-cityscapes",
    ],
    ids=lambda name: Path(name).name,
)
def test_a_paper_config_trains_and_evaluates_on_a_miniature(benchmarks, capsys, monkeypatch, name):
    *layers, last, pool = vgg.cfgs["D"]  # Only the last convolution's width is in the configs.
    narrow = [layer if layer == "M" else 16 for layer in layers]
    monkeypatch.setitem(vgg.cfgs, "D", [*narrow, last, pool])
    write_config(Path("small.py"), shrunk(CONFIGS / f"{name}.py"))
    stages = train("small.py", work_dir="run")["stages"]
    assert all(stage["iters"] == 2 for stage in stages) and stages[-1]["target_ap50"] >= 0
    scored = sum(stage["target_ap50"] is not None for stage in stages)
    assert capsys.readouterr().out.count("voc/ap50_11_points:") == scored
    exported = config_with_attributes("run/detector.py")
    assert ("custom_imports" in exported) == ("vgg16" in name)
    MODELS.build(exported.model).load_state_dict(weights("run/detector.pth"), strict=True)


@pytest.mark.parametrize(
    ("model", "ours", "theirs"),
    [
        ("vgg16", "roi_head.bbox_head.shared_fcs.0.weight", "pre_logits.fc1.weight"),
        ("r50_fpn", "backbone.layer4.2.conv3.weight", "layer4.2.conv3.weight"),
        ("r50-coco_fpn", "backbone.bn1.bias", "model.backbone.conv_encoder.model.bn1.bias"),
    ],
)
def test_the_papers_detectors_take_their_published_weights(model, ours, theirs):
    config = ConfigDict(
        config_with_attributes(CONFIGS / f"_base_/models/faster-rcnn_{model}.py").model
    )
    try:
        published = read_checkpoint(config.backbone.init_cfg.checkpoint)["state_dict"]
    except UserError:
        pytest.skip("Hugging Face can't be reached")
    detector = MODELS.build(config)
    init_weights(detector)
    assert torch.equal(detector.state_dict()[ours].flatten(), published[theirs].flatten())
