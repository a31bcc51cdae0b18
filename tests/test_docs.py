import ast
import re
import sys

import pytest
from helpers import ROOT, changed, weights

from mmuda.apis import train

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/README.md")]
LAYERS = [
    {"cli"},
    {"apis"},
    {"engine", "report"},
    {"models", "evaluation", "datasets"},
    {"ops", "compat"},
]


def test_the_example_of_a_new_method_runs(scenes, tmp_path, monkeypatch):
    page = (ROOT / "docs/adding-a-method.md").read_text()
    module, method = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mean_matching.py").write_text(module)
    (tmp_path / "method.py").write_text(method)
    (tmp_path / "c.py").write_text("_base_ = ['mmuda::presets/demo.py', 'method.py']")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    options = {
        "train_dataloader.dataset.data_root": str(scenes.source),
        "target_dataset.data_root": str(scenes.target),
        "val_dataloader": None,
        "train_cfg.max_iters": 2,
        "stages.matching.train_cfg.max_iters": 2,
    }
    run = tmp_path / "run"
    assert train(tmp_path / "c.py", work_dir=run, cfg_options=options)["selected"] == "matching"
    assert changed(weights(run / "source/final.pth"), weights(run / "detector.pth"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_imports_point_down_the_layers():
    depth = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    upward = [
        f"{path.name} imports {node.module}"
        for path in ROOT.glob("mmuda/*/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mmuda.")
        if depth.get(node.module.split(".")[1], len(LAYERS)) < depth[path.parent.name]
    ]
    assert upward == []
