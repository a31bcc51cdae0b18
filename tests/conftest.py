"""Runs use the demo's detector on its scenes: they need no download and take seconds."""

import gc
from types import SimpleNamespace

import cpu_only  # noqa: F401
import miniatures
import pytest
import torch
from helpers import config_with_attributes
from mmengine.dataset import pseudo_collate
from mmengine.registry import MODELS, init_default_scope

from mmuda.apis import adapt
from mmuda.apis.demo import DETECTOR
from mmuda.benchmark.job import run_job
from mmuda.datasets.mmdet_datasets import LabelledImages
from mmuda.datasets.scenes import write_scenes
from mmuda.process import tune_process


def pytest_configure():
    tune_process()


def pytest_runtest_setup(item):
    # mmengine collects garbage for each data set. Sparing it all that earlier tests left, as the
    # command line spares it the imports, halves the time of a short run.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, and `make test-gpu`")


@pytest.fixture(autouse=True)
def _seeded_in_mmdet_scope():
    init_default_scope("mmdet")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _reports_only_where_read(request, monkeypatch):
    """The report takes a fifth of a short run's time."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("mmuda.engine.run.runner.write_run_report", lambda run: None)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "foggy", 24, foggy=True, seed=[1]).unlink()
    return SimpleNamespace(
        source=write_scenes(root / "clear", 60, foggy=False, seed=[0]),
        target=root / "foggy",
        # Clear, so that a short run scores well above zero. An odd count splits unevenly on ranks.
        val=write_scenes(root / "val", 11, foggy=False, seed=[2]),
    )


@pytest.fixture(scope="session")
def quick_adapt(scenes):
    defaults = dict(detector=DETECTOR, iters=12, method="wasserstein", select="last")

    def run(out, source=scenes.source, target=scenes.target, **options):
        return adapt(source, target, out, **{**defaults, **options})

    return run


@pytest.fixture(scope="session")
def trained(quick_adapt, scenes, tmp_path_factory):
    """A finished run whose detector finds things. Tests must not change it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    options = {
        "default_hooks.checkpoint.interval": 20,
        "stages.global_align.train_cfg.max_iters": 30,
        "stages.local_align.train_cfg.max_iters": 8,
    }
    quick_adapt(out, val=scenes.val, iters=150, cfg_options=options)
    return out


@pytest.fixture
def detector():
    model = config_with_attributes(DETECTOR).model
    model.roi_head.bbox_head.num_classes = 2
    model.backbone.zero_init_residual = False
    built = MODELS.build(model)
    built.init_weights()
    return built


@pytest.fixture
def raw_batches(scenes):
    dataset = LabelledImages(
        str(scenes.source), pipeline=config_with_attributes(DETECTOR).train_pipeline
    )
    return [pseudo_collate([dataset[first], dataset[first + 1]]) for first in (0, 2)]


@pytest.fixture
def benchmarks(tmp_path, monkeypatch):
    """The working folder, with miniatures where the shipped configs look for data."""
    for draw in (miniatures.cityscapes, miniatures.sim10k, miniatures.kitti):
        draw(tmp_path / "data" / draw.__name__)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "data"


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    def run_jobs(jobs, out, *_places):
        for job in jobs:
            run_job(job.request, str(job.folder(out)), str(out / ".reuse"), "cpu")

    monkeypatch.setattr("mmuda.apis.benchmarking.run_jobs", run_jobs)
