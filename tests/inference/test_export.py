import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, changed, edited_copy, summary, weights
from mmengine.config import Config
from mmengine.registry import MODELS

from mmuda.apis import evaluate, export, predict
from mmuda.config import plain, walk

# A Python with compiled mmcv and no mmuda; `make stock` builds one.
STOCK_PYTHON = os.environ.get("MMUDA_STOCK_PYTHON")


def test_the_export_is_a_flat_stock_config_with_exactly_its_weights(trained):
    text = (trained / "detector.py").read_text()
    for word in ("mmuda", "_base_", "_scope_", "custom_imports", "runner_type", "Pretrained"):
        assert word not in text
    cfg = Config.fromfile(trained / "detector.py")
    types = {node["type"] for node in walk(plain(cfg)) if "type" in node}
    assert "FasterRCNN" in types
    assert cfg.test_pipeline == cfg.test_dataloader.dataset.pipeline  # MMDeploy reads the first.
    assert types.isdisjoint({"LabelledImages", "ImageFolder", "DetectionAP"})

    stored = torch.load(trained / "detector.pth", weights_only=True)
    assert stored.keys() == {"state_dict", "meta"}
    assert stored["meta"]["dataset_meta"]["classes"] == ("car", "tree")
    assert len(stored["meta"]["dataset_meta"]["palette"]) == 2
    MODELS.build(cfg.model).load_state_dict(stored["state_dict"], strict=True)


@pytest.mark.parametrize("stack", ["current torch", "stock"])
def test_mmdets_own_inference_scores_as_mmuda_eval(trained, scenes, tmp_path, stack):
    script = ROOT / "benchmarks" / "stock_eval.py"
    if stack == "stock":
        if not STOCK_PYTHON:
            pytest.skip("MMUDA_STOCK_PYTHON names no Python with compiled mmcv")
        command = [STOCK_PYTHON, script]
    else:
        code = f"import mmuda, runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
        command = [sys.executable, "-c", code]
    output = subprocess.check_output([*command, trained, scenes.val], cwd=tmp_path, text=True)
    ours = evaluate(trained, scenes.val)["ap50"]
    assert ours > 20
    assert json.loads(output.splitlines()[-1])["ap50"] == pytest.approx(ours, abs=0.5)


def test_the_tutorials_program_runs(trained, scenes, tmp_path, monkeypatch, capsys):
    (tmp_path / "run").symlink_to(trained)
    (tmp_path / "field").mkdir()
    shutil.copy(min(scenes.val.with_suffix("").iterdir()), tmp_path / "field/0001.jpg")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)[1], {})
    printed = re.findall(r"^(car|tree) [\d.]+ \[", capsys.readouterr().out, re.M)
    assert printed == [box["category"] for box in predict(trained, "field", min_score=0.4)] != []


def test_any_stages_checkpoint_exports_and_scores_as_reported(trained, scenes, tmp_path):
    for stage in summary(trained)["stages"][:2]:
        export(trained / stage["name"] / "final.pth", tmp_path / stage["name"])
        scores = evaluate(tmp_path / stage["name"], scenes.val)
        assert scores["ap50"] == pytest.approx(stage["target_ap50"])
    export(trained / "global_align/iter_20.pth", tmp_path / "early")
    assert changed(
        *(weights(tmp_path / name / "detector.pth") for name in ("early", "global_align"))
    )


def test_users_text_stays_text_and_eval_reuses_the_mapping(quick_adapt, scenes, tmp_path):
    odd = "{{fileDirname}} {{$HOME:x}} '\"\\ ü"

    def rename(coco):
        coco["categories"][0]["name"] = odd

    labels = edited_copy(scenes.source, tmp_path / "{{fileBasename}}" / "train.json", rename)
    run = tmp_path / "{{fileExtname}}"
    quick_adapt(run, source=labels, method="source", classes=[f"{odd}!={odd},tree"], iters=2)
    dataset = Config.fromfile(run / "config.py").train_dataloader.dataset
    assert (dataset.data_root, dataset.classes) == (str(labels), [(f"{odd}!", [odd, "tree"])])
    assert list(evaluate(run, labels)["per_class"]) == summary(run)["classes"] == [f"{odd}!"]
