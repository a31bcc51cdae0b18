"""report.html: what it says, what it does in a browser, and that it can't lose a run."""

import html
import json
import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import config_with_attributes, edited_copy, summary
from PIL import Image

from mmuda.apis import predict
from mmuda.engine.run import report
from mmuda.report.analysis import Observation, project_features, suggest_threshold, true_positives
from mmuda.report.charts import line_chart

pytestmark = pytest.mark.report
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ODD = '</title></script><img src=x onerror="window.ran=1"> {{ 7*7 }} \'../ü'
PROBE = """<script>addEventListener("load", async () => {
  const shown = () => [...document.querySelectorAll(".shots rect")].filter((box) => box.getBoundingClientRect().width).length;
  const boxes = {};
  for (const score of [0.05, 0.95]) {
    slider.value = score;
    slider.dispatchEvent(new Event("input"));
    boxes[score] = shown();
  }
  const widths = await Promise.all([...document.querySelectorAll("image")].map((element) => new Promise((done) => {
    const image = Object.assign(new Image(), { src: element.getAttribute("href") });
    image.onload = image.onerror = () => done(image.naturalWidth);
  })));
  document.body.textContent = JSON.stringify({
    boxes, widths, text: document.body.innerText, ran: "ran" in window,
    fetched: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
})</script>"""  # noqa: E501


def page_of(run):
    return (run / "report.html").read_text(encoding="utf-8")


def section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def in_browser(run, folder):
    if not CHROMIUM:
        pytest.skip("Chromium is not on the PATH")
    (folder / "probed.html").write_text(page_of(run) + PROBE, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom virtual-time-budget=3000"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder}/user"]
    command.append((folder / "probed.html").as_uri())
    dom = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.decode()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def odd_run(quick_adapt, scenes, tmp_path_factory):
    """Guarded, without val, with markup in its names, 12-bit images, and any TensorBoard."""
    root = tmp_path_factory.mktemp("odd")
    source = edited_copy(
        scenes.source, root / "<b>/train.json", lambda coco: coco["categories"][0].update(name=ODD)
    )
    (root / "field").mkdir()
    for name, path in zip("ab", sorted(scenes.target.iterdir()), strict=False):
        deep = np.asarray(Image.open(path).convert("L")).astype(np.uint16) * 16
        Image.fromarray(deep).save(root / "field" / f"{name}<i>{{{{x}}}}.png")
    backends = [dict(type="TensorboardVisBackend")] if find_spec("tensorboard") else []
    options = {"visualizer.vis_backends": backends, "guard.checks": 2}
    quick_adapt(root / "run", source, root / "field", select="guard", cfg_options=options)
    return SimpleNamespace(path=root / "run", backends=backends)


def test_the_report_has_each_stages_scores_and_curves(trained):
    page = page_of(trained)
    assert "This report lacks" not in page
    for stage in summary(trained)["stages"]:
        metrics = json.loads((trained / stage["name"] / "result.json").read_text())["metrics"]
        for key in ("coco/ap50", "coco/ap50/car", "coco/ap50/tree"):
            assert f">{metrics[key]:.1f}<" in section(page, "scores")
    titles = re.findall("<figcaption>(.*?)<", section(page, "curves"))
    assert titles == [
        "source: losses",
        "global_align: critic",
        "local_align: losses",
        "local_align: critic",
    ]
    assert section(page, "features").count('class="cloud"') == 2
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_the_pictures_show_the_boxes_that_predict_finds(quick_adapt, trained, scenes, tmp_path):
    run, images = tmp_path / "run", scenes.val.with_suffix("")  # clear, so that there are boxes
    quick_adapt(run, target=images, weights=trained)
    figures = re.findall('aria-label="(\\w+): (.*?)"(.*?)</svg>', page_of(run), re.DOTALL)[:2]
    assert [view for view, _, _ in figures] == ["Before", "After"]
    for (_, name, drawn), model in zip(figures, (trained, run), strict=True):
        found = predict(model, images / name)
        assert found
        scores = sorted(map(float, re.findall('data-score="(.*?)"', drawn)))
        assert scores == pytest.approx(sorted(box["score"] for box in found), abs=1e-4)
        lefts = sorted(map(float, re.findall(' x="(.*?)"', drawn)))
        assert lefts == pytest.approx(sorted(box["bbox"][0] for box in found), abs=0.06)


def test_in_a_browser_it_works_offline_and_names_stay_text(odd_run, tmp_path):
    seen = in_browser(odd_run.path, tmp_path)
    assert (seen["ran"], seen["fetched"], seen["overflows"]) == (False, 0, False)
    assert seen["widths"] == [160, 160]
    assert seen["boxes"]["0.05"] > seen["boxes"]["0.95"]
    for text in (ODD, "a<i>{{x}}.png", "Not measured", summary(odd_run.path)["guard"]["reason"]):
        assert text in seen["text"]


def test_without_val_all_that_needs_no_labels_is_there(odd_run):
    page = page_of(odd_run.path)
    assert "This report lacks" not in page
    for name in ("guard", "threshold", "features", "curves", "pictures"):
        assert "<svg" in section(page, name)
    assert "<img" not in page


def test_the_report_says_when_stock_mmdet_would_misread_the_images(odd_run, trained):
    assert "a<i>{{x}}.png" in config_with_attributes(odd_run.path / "detector.py").unusual_images
    assert "read_pixels" in page_of(odd_run.path)
    assert "read_pixels" not in page_of(trained)


def test_tensorboard_gets_every_stages_losses(odd_run):
    if not odd_run.backends:
        pytest.skip("TensorBoard is not installed")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for stage in summary(odd_run.path)["stages"]:
        [events] = (odd_run.path / stage["name"]).glob("*/vis_data/events.*")
        logged = EventAccumulator(str(events)).Reload()
        tag = "loss" if stage["name"] == "source" else "loss_critic"
        assert logged.Scalars(tag)[-1].step == stage["iters"]


def test_a_failure_in_the_report_loses_nothing_else(quick_adapt, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mmuda.engine.run.report.compare", lambda *_: 1 / 0)
    quick_adapt(tmp_path, method="source", iters=1)
    assert summary(tmp_path)["selected"] == "source"
    assert "lacks the pictures: ZeroDivisionError" in capsys.readouterr().out
    assert "lacks the pictures" in page_of(tmp_path)
    assert "Source, labelled" in page_of(tmp_path)


def test_the_guards_early_choice_is_the_headline_and_a_labeller_is_not():
    def stage(name):
        return SimpleNamespace(name=name, kind=SimpleNamespace(trains_detector=name != "labeller"))

    def result(ap50):
        return SimpleNamespace(iters=8, seconds=1, target_ap50=ap50, metrics={}, best_metrics={})

    ap50 = dict(source=10.0, labeller=70.0, self_training=5.0)
    guard = dict(stage="self_training", iter=4, target_ap50=30.0)
    run = SimpleNamespace(
        stages=[stage(name) for name in ap50],
        results={name: result(ap50[name]) for name in ap50},
        summary=dict(selected="self_training", guard=guard),
        exported=SimpleNamespace(classes=[]),
    )
    scores = report.scores(run)
    assert (scores["before"]["ap50"], scores["after"]["ap50"]) == (10, 30)
    assert [row["auxiliary"] for row in scores["rows"]] == [False, True, False, False]


@pytest.mark.parametrize("power", [1, 3], ids=["calibrated", "overconfident"])
def test_the_threshold_is_near_the_best_by_labels(power):
    random = np.random.default_rng(power)
    source, target = random.beta(0.6, 0.9, 600), random.beta(0.5, 1.5, 3000)
    source_hits, target_hits = (random.random(len(s)) < s**power for s in (source, target))

    def f1(threshold):
        kept = target >= threshold
        return 2 * (kept & target_hits).sum() / (kept.sum() + target_hits.sum())

    best = max(map(f1, np.linspace(0.05, 0.95, 19)))
    assert f1(suggest_threshold(target, source, source_hits)) > best - 0.03
    assert suggest_threshold(np.zeros(0), source, source_hits) is None


def test_an_object_is_matched_once_and_by_its_own_class():
    boxes = np.array([[0, 0, 9, 9, 0.9, 1], [0, 0, 9, 9, 0.8, 0], [0, 0, 10, 10, 0.7, 0]])
    assert true_positives(boxes, np.array([[0, 0, 10, 10, 0]])).tolist() == [False, True, False]
    assert not true_positives(boxes, np.zeros((0, 5))).any()


@pytest.mark.parametrize(("shift", "apart"), [(0, 0.5), (5, 1)])
def test_the_feature_projection_tells_mixed_domains_from_separate_ones(shift, apart):
    random = np.random.default_rng(0)
    source, target = (
        [Observation(None, random.normal(mean, size=(24, 16))) for _ in range(8)]
        for mean in (0, shift)
    )
    left, right, share = project_features(source, target)
    assert share == pytest.approx(apart, abs=0.07)
    assert (left[:, 0].max() < right[:, 0].min()) == bool(shift)


@pytest.mark.parametrize("values", [[0], [3, 3], [1e-9, float("nan"), 2e-9], [-40, 1e6]])
def test_any_curve_stays_inside_its_frame(values):
    chart = line_chart("", {"loss": list(enumerate(values))})
    left, top, right, bottom = chart["frame"]
    assert all(left <= x <= right and top <= y <= bottom for x, y in chart["lines"]["loss"])
