import ast
import inspect
import re
from pathlib import Path

import pytest
from helpers import ROOT
from mmengine.runner import Runner

from mmuda import apis
from mmuda.choices import METHODS
from mmuda.cli.parser import build_parser

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/README.md")]
LAYERS = [
    {"cli"},
    {"apis"},
    {"engine", "report"},
    {"models", "evaluation", "datasets"},
    {"ops", "compat"},
]


def test_the_reference_names_every_option_function_method_and_key():
    commands, configs = ((ROOT / f"docs/{page}.md").read_text() for page in ("commands", "configs"))
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        [section] = re.findall(rf"^## (?:\w+ and )?{name}\b.*?(?=^## )", commands, re.S | re.M)
        options = {flag for action in parser._actions for flag in action.option_strings}
        options -= {"-h", "--help", "--local_rank", "--local-rank"}
        assert options <= set(re.findall(r"--[\w-]+", section)), name
        for usage in re.findall(
            rf"^    mmuda {name} .*", "".join(map(Path.read_text, PAGES)), re.M
        ):
            assert set(re.findall(r"--[\w-]+", usage)) <= options, usage
    assert [name for name in apis.__all__ if f"`{name}(" not in commands] == []
    assert [name for name in METHODS if f"`{name}`" not in commands] == []
    stock = inspect.getsource(Runner)
    ours = [key for key in STAGE_KEYS | RUN_KEYS if not re.search(rf"'{key}'|\b{key}=", stock)]
    assert [key for key in ours if f"`{key}`" not in configs] == ["custom_imports"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_imports_point_down_the_layers():
    depth = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    files = [path for path in (ROOT / "mmuda").rglob("*.py") if path.parent.name != "mmuda"]
    upward = [
        f"{path.name} imports {module}"
        for path in files
        for module in imported_by(path)
        if module.startswith("mmuda.")
        if depth.get(module.split(".")[1], len(LAYERS)) < depth[path.relative_to(ROOT).parts[1]]
    ]
    assert len(files) > 100 and upward == []


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)
