import json
import math
import random
import re

import pytest
from helpers import ROOT, changed, summary, weights

from mmuda.apis import evaluate
from mmuda.engine.guard import hook as guard
from mmuda.engine.guard.score import GuardScore, guard_score

CLASSES = ["car", "tree"]
GUARD_CASE = ROOT.parent / "shared/faults/guard_case.json"


def detections(score=lambda label: 0.6, objects=10, shift=0):
    """Twenty images with the same row of objects. `shift` moves the second view's boxes."""

    def view(dx):
        rows = (
            [20 * at + dx, 0, 20 * at + 10 + dx, 10, score(at % 2), at % 2] for at in range(objects)
        )
        return [row for row in rows if row[4]]

    return [[view(0), view(shift)]] * 20


def random_detections(rng, recall):
    """Objects that each view detects with probability `recall`, and one false box for each view."""

    def view():
        places = [20 * at for at in range(6) if rng.random() < recall] + [rng.uniform(200, 900)]
        return [[x, 0, x + 10, 10, rng.uniform(0.05, 1), int(x) // 20 % 2] for x in places]

    return [[view() for _ in range(3)] for _ in range(30)]


def rescored(images, change):
    return [[[[*row[:4], change(row[4]), row[5]] for row in v] for v in views] for views in images]


def scored(now, before=None):
    return guard_score(now, before or detections(), CLASSES, source_density=10)


def test_the_score_equals_its_formula():
    # In each class, 80 of the 100 objects remain, which counts in both terms.
    assert scored(detections(objects=8)).value == pytest.approx(200 * math.log(82 / 102), abs=0.01)
    assert scored(detections(objects=12)).value == pytest.approx(
        100 * math.log(122 / 102), abs=0.01
    )


def test_any_detector_scores_zero_against_itself():
    for same in (detections(objects=0), random_detections(random.Random(0), 0.7)):
        assert scored(same, same) == (0, 0, None)


def test_boxes_that_another_view_does_not_repeat_score_below_the_unadapted_detector():
    score = scored(detections(lambda _: 0.9, shift=6))
    assert score.value + score.margin < 0


def shrunk(images):
    """Each box overlaps its original by an IoU of 0.64."""
    return [
        [[[x1 + 1, y1 + 1, x2 - 1, y2 - 1, *rest] for x1, y1, x2, y2, *rest in v] for v in views]
        for views in images
    ]


def test_moved_boxes_count_against_a_detector_only_if_it_finds_no_more_objects():
    assert scored(shrunk(detections())) == (
        pytest.approx(100 * math.log(2 / 102), abs=0.01),
        0,
        None,
    )
    assert scored(shrunk(detections(objects=14))) == scored(detections(objects=14))


INCREASING = [lambda s: s**4, lambda s: s**0.2, lambda s: 0.9 + s / 10, lambda s: math.tanh(3 * s)]


@pytest.mark.parametrize("seed", range(4))
def test_the_score_ignores_how_either_detector_is_calibrated(seed):
    rng = random.Random(seed)
    adapted, unadapted = random_detections(rng, 0.9), random_detections(rng, 0.7)
    score = scored(adapted, unadapted)
    assert score.value > 0
    for change in INCREASING:
        assert scored(rescored(adapted, change), unadapted) == score
        assert scored(adapted, rescored(unadapted, change)) == score


@pytest.mark.skipif(not GUARD_CASE.exists(), reason="needs ../shared/faults/guard_case.json")
def test_a_good_adaptation_to_licence_plates_is_preferred_under_any_calibration():
    case = json.loads(GUARD_CASE.read_text())
    adapted, unadapted = case["adapted"], case["unadapted"]
    score = guard_score(adapted, unadapted, ["plate"], 1)
    assert score.value > score.margin and score.collapse is None
    for change in INCREASING:
        assert guard_score(rescored(adapted, change), unadapted, ["plate"], 1) == score
        assert guard_score(adapted, rescored(unadapted, change), ["plate"], 1) == score


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (detections(objects=0), "lost over half"),
        (detections(lambda label: 0 if label else 0.9), "the class 'tree'"),
        (detections(lambda _: 0.99, objects=120), "10 times as many"),
    ],
    ids=["blind", "one class", "flood"],
)
def test_a_collapse_is_named(now, cause):
    assert cause in scored(now).collapse


@pytest.fixture
def guarded(quick_adapt, trained, scenes, tmp_path):
    def run(**options):
        quick_adapt(
            tmp_path,
            weights=trained / "source/final.pth",
            target=scenes.source.with_suffix(""),
            val=scenes.val,
            select="guard",
            iters=None,
            cfg_options={
                "guard.images": 12,
                "stages.global_align.train_cfg": dict(max_iters=30, warmup_iters=1),
                "stages.local_align.train_cfg.max_iters": 2,
                **options,
            },
        )
        return summary(tmp_path)

    return run


@pytest.mark.parametrize(
    ("lr", "cause"), [(0.1, "lost over half|no longer finds"), (1e38, "not finite")]
)
def test_a_collapsing_stage_is_stopped_and_the_next_starts_before_it(guarded, tmp_path, lr, cause):
    phase_1 = {"optim_wrapper.backbone.optimizer.lr": lr, "train_cfg.max_iters": 100}
    result = guarded(**{f"stages.global_align.{key}": value for key, value in phase_1.items()})
    assert result["stages"][1]["iters"] <= 50
    assert re.search(cause, result["guard"]["reason"])
    # Phase 2 changes no backbone, so the export has that of the checkpoint which it started from.
    kept = tmp_path / "global_align/best.pth"
    start = weights(kept if kept.exists() else tmp_path / "source/final.pth")
    moved = changed(start, weights(tmp_path / "detector.pth"))
    assert not any(key.startswith("backbone.") for key in moved)
    assert result["guard"]["target_ap50"] > 20


@pytest.mark.parametrize(
    ("scores", "stage", "checkpoint"),
    [([20, 18, 7, 8], "global_align", "best.pth"), ([-6, -9, -5, -7], "source", "final.pth")],
)
def test_the_export_is_the_best_scoring_checkpoint_or_the_unadapted_one(
    guarded, scenes, tmp_path, monkeypatch, capsys, scores, stage, checkpoint
):
    values = iter(scores)
    monkeypatch.setattr(guard, "guard_score", lambda *_: GuardScore(next(values), 4, None))
    result = guarded()
    assert (result["selected"], result["guard"]["iter"]) == (stage, 0 if stage == "source" else 20)
    assert not changed(weights(tmp_path / stage / checkpoint), weights(tmp_path / "detector.pth"))
    assert changed(weights(tmp_path / "global_align/final.pth"), weights(tmp_path / "detector.pth"))
    ap50 = evaluate(tmp_path, scenes.val)["ap50"]
    assert result["guard"]["target_ap50"] == pytest.approx(ap50)
    assert result["guard"]["reason"] in capsys.readouterr().out
