"""Every release must open the runs in fixtures/format_1 as they are.

`run` is from mmuda 0.1.0, and the two runs of `auto` are from 0.3.0. They share their data.
"""

import json
import shutil

import pytest
from helpers import ROOT, changed, summary, weights

from mmuda.apis import export, predict, train
from mmuda.config import read_config


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format_1", tmp_path / "copy"))
    return tmp_path / "copy/run"


@pytest.mark.parametrize(("name", "beside"), [("run", "."), ("auto_finished", "auto_finished")])
def test_its_detector_predicts_what_it_did(run, name, beside):
    stored = json.loads((run.parent / beside / "predictions.json").read_text())
    found = predict(name, "foggy")
    assert len(found) == len(stored) > 0
    for now, then in zip(found, stored, strict=True):
        assert (now["file_name"], now["category"]) == (then["file_name"], then["category"])
        assert now["bbox"] == pytest.approx(then["bbox"], abs=0.02)
        assert now["score"] == pytest.approx(then["score"], abs=1e-4)


def test_its_checkpoint_exports_and_its_summary_is_kept(run):
    export(run / "global_align/final.pth", "again")
    assert not changed(weights(run / "detector.pth"), weights("again/detector.pth"))
    assert {"test_pipeline", "visualizer"} <= read_config("again/detector.py").keys()
    stored = summary(run)
    assert train(run / "config.py", work_dir=run, resume=True) == stored


def test_cut_short_it_resumes_from_its_checkpoint(run):
    for name in (
        "summary.json",
        "detector.pth",
        "global_align/final.pth",
        "global_align/result.json",
    ):
        (run / name).unlink()
    stages = train(run / "config.py", work_dir=run, resume=True)["stages"]
    assert [stage["iters"] for stage in stages] == [30, 5]
    assert "iter_3.pth\n" in next(run.glob("global_align/*/*.log")).read_text()
    assert changed(weights(run / "global_align/iter_3.pth"), weights(run / "detector.pth"))
    assert predict(run, "foggy")


def test_an_interrupted_auto_run_resumes_where_it_was(run):
    cut = run.with_name("auto_interrupted")
    saved = weights(cut / "self_training/resume_14.pth")
    result = train(cut / "config.py", work_dir=cut, resume=True)
    assert [stage["iters"] for stage in result["stages"]] == [60, 4, 24]
    [log] = cut.glob("*/*/*.log")  # No other stage ran again.
    assert "resume_14.pth\n" in log.read_text()
    assert [entry["iter"] for entry in result["guard"]["ratings"]] == [12, 24]
    assert changed(saved, weights(cut / "self_training/final.pth"))
    assert predict(cut, "foggy")


def test_a_finished_auto_run_keeps_its_summary(run):
    finished = run.with_name("auto_finished")
    stored = summary(finished)
    assert train(finished / "config.py", work_dir=finished, resume=True) == stored
