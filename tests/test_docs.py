"""The manual agrees with the code: its options, keys, names, paths, links and import order."""

import ast
import inspect
import pkgutil
import re

import pytest
from helpers import ROOT
from mmengine.runner import Runner

from mmuda import apis
from mmuda.choices import METHODS
from mmuda.cli.parser import build_parser
from mmuda.engine.run.stage_configs import TOP_LEVEL_KEYS, stage_keys

CHANGELOG = ROOT / "CHANGELOG.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/README.md")])
LAYERS = [
    "cli",
    "apis",
    "benchmark",
    "autoconfig",
    "methods",
    "engine",
    "report",
    "inference",
    "evaluation",
    "models",
    "datasets",
    "checkpoint",
    "config",
    "ops",
    "compat",
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def current_text(page):
    """The changelog's older releases may name what has since gone."""
    text = page.read_text()
    return text.split("\n## ")[1] if page == CHANGELOG else text


def test_the_reference_names_every_option_function_method_and_key():
    commands, configs = ((ROOT / f"docs/{page}.md").read_text() for page in ("commands", "configs"))
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        [section] = re.findall(rf"^## (?:\w+ and )?{name}\b.*?(?=^## )", commands, re.S | re.M)
        options = {flag for action in parser._actions for flag in action.option_strings}
        options -= {"-h", "--help", "--local_rank", "--local-rank"}
        assert options <= set(re.findall(r"--[\w-]+", section)), name
        for usage in re.findall(rf"^    mmuda {name} .*", "".join(map(current_text, PAGES)), re.M):
            assert set(re.findall(r"--[\w-]+", usage)) <= options, usage
    functions = [name for name, _ in inspect.getmembers(apis, inspect.isfunction)]
    assert (
        "adapt" in functions and [name for name in functions if f"`{name}(" not in commands] == []
    )
    assert [name for name in METHODS if f"`{name}`" not in commands] == []
    stock = inspect.getsource(Runner)
    keys = {*TOP_LEVEL_KEYS, *stage_keys()}
    ours = [key for key in keys if not re.search(rf"'{key}'|\b{key}=", stock)]
    assert [key for key in ours if f"`{key}`" not in configs] == ["custom_imports"]


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_python_names_exist(page):
    for name in re.findall(r"(?<![\w/])(?:mmuda|benchmarks)(?:\.\w+)+", current_text(page)):
        pkgutil.resolve_name(name)


@each_page
def test_paths_in_the_repository_exist(page):
    text, folders = current_text(page), r"(?:\.ci|benchmarks|configs|docs|mmuda|tests|tools)"
    paths = re.findall(rf"(?<![\w/.-]){folders}/[\w/.-]*", text)
    paths += [f"configs/{name}" for name in re.findall(r"mmuda::([\w/.-]+)", text)]
    patterns = [path.rstrip("./").replace("NAME", "*") for path in paths]
    assert [pattern for pattern in patterns if not any(ROOT.glob(pattern))] == []


def test_the_architecture_lists_every_package_in_import_order():
    [table] = re.findall(
        r"^\| package.*?\n\n", (ROOT / "docs/architecture.md").read_text(), re.S | re.M
    )
    assert re.findall(r"^\| `(\w+)`", table, re.M) == LAYERS
    assert {path.parent.name for path in ROOT.glob("mmuda/*/__init__.py")} == set(LAYERS)


def test_imports_point_down_the_layers():
    upward = [
        (path.relative_to(ROOT).as_posix(), module)
        for depth, package in enumerate(LAYERS)
        for path in (ROOT / "mmuda" / package).rglob("*.py")
        for module in imported_by(path)
        if module.startswith("mmuda.") and module.split(".")[1] in LAYERS[:depth]
    ]
    assert upward == [("mmuda/engine/__init__.py", "mmuda.methods")]  # It registers the methods.


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)
