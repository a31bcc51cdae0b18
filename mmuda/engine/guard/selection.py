"""Which of a run's checkpoints is exported."""

from pathlib import Path
from typing import Any, NamedTuple

from mmuda.engine.guard.hook import BEST_FILE, best_of, ratings_in
from mmuda.engine.run.folder import FINAL_FILE
from mmuda.engine.run.plan import SOURCE, is_auxiliary


class Choice(NamedTuple):
    stage: str
    checkpoint: str
    guard: dict[str, Any] | None = None  # Its account, for summary.json.
    after_collapse: bool = False


def choose(stages: list[dict[str, Any]], results: dict[str, dict[str, Any]]) -> Choice:
    """Among the stages that have `results`. Their scores on val are only passed on."""
    if stages[0].get("select") == "guard" and (choice := guard_choice(stages, results)):
        return choice
    *_, last = (each for each in stages if each["stage"] in results and not is_auxiliary(each))
    return Choice(last["stage"], str(Path(last["work_dir"], FINAL_FILE)))


def guard_choice(stages: list[dict[str, Any]], results: dict[str, dict[str, Any]]) -> Choice | None:
    """None if the guard watches no stage."""
    own = {stage["stage"]: stage for stage in stages if not is_auxiliary(stage)}
    finished = [name for name in own if name in results]
    guarded = [stage for stage in own.values() if stage["guard"]]
    if not guarded:
        return None

    by_stage = [ratings_in(results[name]) for name in finished]
    ratings = [entry for entries in by_stage for entry in entries]
    if best := best_of([kept for entries in by_stage if (kept := best_of(entries))]):
        name, iteration = best["stage"], best["iter"]
        path, ap50 = Path(own[name]["work_dir"], BEST_FILE), results[name]["best_target_ap50"]
        reason = (
            "It is the latest checkpoint that unlabelled target images give no evidence against: "
            f"it rates {best['rating']:.0f} ± {best['margin']:.0f}, and the unadapted detector 0."
        )
    else:
        name = next((name for name in finished if not own[name]["guard"]), SOURCE)
        unadapted = results.get(name, {})
        path, iteration = guarded[0]["load_from"], unadapted.get("iters", 0)
        ap50 = unadapted.get("target_ap50")
        reason = (
            "Every adapted checkpoint collapsed, or rated clearly below the unadapted detector."
        )
    stops = [
        f"'{entry['stage']}' was stopped at iteration {entry['iter']}: {entry['verdict']}."
        for entry in ratings
        if entry["verdict"]
    ]
    account = dict(stage=name, iter=iteration, target_ap50=ap50, reason=" ".join([reason, *stops]))
    collapsed = bool(ratings and ratings[-1]["verdict"])
    return Choice(name, str(path), account | {"ratings": ratings}, collapsed)


def describe_choice(account: dict[str, Any]) -> str:
    ap50 = account["target_ap50"]
    score = "" if ap50 is None else f" On the val data, it scores {ap50:.1f}."
    where = f"iteration {account['iter']} of '{account['stage']}'"
    return f"The guard chose {where}. {account['reason']}{score}"
