"""fixtures/format_1 is a run of mmuda 0.1.0 with its data. Every release must open it as it is."""

import json
import shutil

import pytest
from helpers import ROOT, changed, summary, weights

from mmuda.apis import export, predict, train


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format_1", tmp_path / "copy"))
    return tmp_path / "copy/run"


def test_its_detector_predicts_what_it_did(run):
    stored, found = json.loads((run.parent / "predictions.json").read_text()), predict(run, "foggy")
    assert len(found) == len(stored) > 0
    for now, then in zip(found, stored, strict=True):
        assert (now["file_name"], now["category"]) == (then["file_name"], then["category"])
        assert now["bbox"] == pytest.approx(then["bbox"], abs=0.02)
        assert now["score"] == pytest.approx(then["score"], abs=1e-4)


def test_its_checkpoint_exports_and_its_summary_is_kept(run):
    export(run / "global_align/final.pth", "again")
    assert not changed(weights(run / "detector.pth"), weights("again/detector.pth"))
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
