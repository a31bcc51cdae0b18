"""Choose which of a run's checkpoints is exported. Scores on val are reported, and never used."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmuda.engine.stage.spec import SOURCE, GuardCheck, StageResult, StageSpec

BEST_FILE = "best.pth"
SMALLEST_MARGIN = 4


class Choice(NamedTuple):
    stage: str
    checkpoint: str
    guard: dict[str, Any] | None = None  # The guard's account, for summary.json.


def last_checkpoint(stages: Sequence[StageSpec]) -> Choice:
    *_, last = (stage for stage in stages if stage.kind.trains_detector)
    return Choice(last.name, str(last.final_checkpoint))


def guard_choice(stages: Sequence[StageSpec], results: Mapping[str, StageResult]) -> Choice | None:
    """The best checkpoint of the stages that have `results`, or None if no stage is guarded."""
    if not (guard := next((stage.guard for stage in stages if stage.guard), None)):
        return None
    by_stage = [migrated(result.ratings) for result in results.values()]
    if best := best_check([kept for checks in by_stage if (kept := best_check(checks))]):
        name, iteration, ap50 = best["stage"], best["iter"], results[best["stage"]].best_target_ap50
        path = next(str(stage.folder / BEST_FILE) for stage in stages if stage.name == name)
        reason = (
            "It is the latest checkpoint that unlabelled target images give no evidence against: "
            f"it scores {best['rating']:.0f} ± {best['margin']:.0f}, and the unadapted detector 0."
        )
    else:
        name = next((s.name for s in stages if s.kind.trains_detector and not s.guard), SOURCE)
        unadapted = results.get(name) or StageResult(name, iters=0, seconds=0, target_ap50=None)
        path, iteration, ap50 = guard.unadapted_weights, unadapted.iters, unadapted.target_ap50
        reason = "Every adapted checkpoint collapsed, or scored clearly below the unadapted one."
    checks = [check for checks in by_stage for check in checks]
    for check in filter(lambda check: check["verdict"], checks):
        reason += (
            f" '{check['stage']}' was stopped at iteration {check['iter']}: {check['verdict']}."
        )
    account = dict(stage=name, iter=iteration, target_ap50=ap50, reason=reason, ratings=checks)
    return Choice(name, path, account)


def best_check(checks: Sequence[GuardCheck]) -> GuardCheck | None:
    """The latest checkpoint without evidence against it, if there is one.

    The evidence is a collapse, or a score further than its margin below the highest score. The
    unadapted detector takes part, with its score of 0.
    """
    sound = [(check["rating"] or 0, check) for check in reversed(checks) if not check["verdict"]]
    highest = max([0, *(score for score, _ in sound)])
    return next((check for score, check in sound if score + check["margin"] >= highest), None)


def migrated(checks: list[GuardCheck]) -> list[GuardCheck]:
    """Stored checks in today's form. Before release 0.4.0, they had no margin and another scale.

    Of those, the collapses stay, and the kept checkpoint counts as equal to the unadapted detector.
    """
    old = [(c["rating"] or 0, c) for c in checks if not c["verdict"] and "margin" not in c]
    if not old:
        return checks
    highest = max(score for score, _ in old)
    *_, kept = (check for score, check in old if score >= highest - SMALLEST_MARGIN)
    return [
        {**kept, "rating": 0.0, "margin": SMALLEST_MARGIN},
        *(c for c in checks if c["verdict"]),
    ]
