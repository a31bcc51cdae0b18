import math
import random

import pytest
from helpers import changed, summary, weights

from mmuda.apis import evaluate
from mmuda.engine import guard
from mmuda.evaluation.label_free import Rating, rate

CLASSES = ["car", "tree"]


def findings(score=lambda label: 0.6, objects=10, shift=0):
    """Twenty images with the same row of objects. `shift` moves the mirrored view's boxes."""

    def view(dx):
        rows = (
            [20 * at + dx, 0, 20 * at + 10 + dx, 10, score(at % 2), at % 2] for at in range(objects)
        )
        return [row for row in rows if row[4]]

    return [[view(0), view(shift)]] * 20


def rated(now, before=None):
    return rate(now, before or findings(), CLASSES, source_density=10)


def test_the_rating_equals_its_formula():
    odds = [(100 * s * s + 0.5) / (100 * s * (1 - s) + 1.5) for s in (0.9, 0.6)]
    kept = (36 * 0.9 + 1) / (36 * 0.6 + 1)
    expected = 100 * math.log(odds[0] / odds[1] * kept * math.sqrt(82 / 37))
    assert rated(findings(lambda _: 0.9)) == (pytest.approx(expected, abs=0.01), None)


def test_any_detector_rates_zero_against_itself():
    rng = random.Random(0)
    for objects in (0, 1, 7):
        same = findings(lambda _: rng.random(), objects)
        assert rated(same, same) == (0, None)


def test_boxes_that_the_mirror_does_not_confirm_rate_below_the_unadapted_detector():
    assert rated(findings(lambda _: 0.9, shift=6)).value < 0


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (findings(objects=0), "lost over half"),
        (findings(lambda label: 0 if label else 0.9), "the class 'tree'"),
        (findings(lambda _: 0.99, objects=120), "10 times as many"),
    ],
    ids=["blind", "one class", "flood"],
)
def test_a_collapse_is_named(now, cause):
    assert cause in rated(now).collapse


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


@pytest.mark.parametrize(("lr", "cause"), [(0.1, "lost over half"), (1e38, "not finite")])
def test_a_collapsing_stage_is_stopped_and_the_next_starts_afresh(guarded, tmp_path, lr, cause):
    result = guarded(**{"stages.global_align.optim_wrapper.backbone.optimizer.lr": lr})
    assert result["stages"][1]["iters"] < 30
    assert cause in result["guard"]["reason"]
    moved = changed(weights(tmp_path / "source/final.pth"), weights(tmp_path / "detector.pth"))
    assert not any(key.startswith("backbone.") for key in moved)
    assert result["guard"]["target_ap50"] > 20


@pytest.mark.parametrize(
    ("ratings", "stage", "checkpoint"),
    [([20, 18, 7, 8], "global_align", "best.pth"), ([1, 2, -4, 0], "source", "final.pth")],
)
def test_the_export_is_the_best_rated_checkpoint_or_the_unadapted_one(
    guarded, scenes, tmp_path, monkeypatch, capsys, ratings, stage, checkpoint
):
    values = iter(ratings)
    monkeypatch.setattr(guard, "rate", lambda *_: Rating(next(values), None))
    result = guarded()
    assert (result["selected"], result["guard"]["iter"]) == (stage, 0 if stage == "source" else 20)
    assert not changed(weights(tmp_path / stage / checkpoint), weights(tmp_path / "detector.pth"))
    assert changed(weights(tmp_path / "global_align/final.pth"), weights(tmp_path / "detector.pth"))
    scored = evaluate(tmp_path, scenes.val)["ap50"]
    assert result["guard"]["target_ap50"] == pytest.approx(scored)
    assert result["guard"]["reason"] in capsys.readouterr().out
