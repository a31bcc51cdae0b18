"""A benchmark's results as a Markdown table and as a plot."""

import re
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from mmuda.benchmark.results import Entry
from mmuda.benchmark.suite import REFERENCE_ROWS

# An underscore inside a word is not markup, so it stays as it is.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LEGEND = """\
Each cell gives COCO's AP50 of the **last checkpoint** on the pair's val data, in percent (mean ±
standard deviation over seeds); the AP50 of the checkpoint that the label-free guard would select;
and the mean training time, including reused stages but not validation. The guard stopped no run.
Only the oracle, which is `strong-source` with the target's labels added, saw a target label."""


def comparison_markdown(results: Entry) -> str:
    pairs, cells = list(results["pairs"]), results["cells"]
    lines = [_row("method", *map(_escaped, pairs)), _row(*["---"] * (len(pairs) + 1))]
    for method in _methods(results):
        own = {cell["pair"]: cell for cell in cells if cell["method"] == method}
        for stage in dict.fromkeys(stage for cell in own.values() for stage in cell["after"]):
            scores = (own.get(pair, {}).get("after", {}).get(stage) for pair in pairs)
            lines.append(_row(f"`{method}`, after `{stage}`", *map(_format_score, scores)))
        lines.append(_row(f"`{method}`", *(_format_cell(own.get(pair), results) for pair in pairs)))
    lines += ["", _LEGEND, ""]
    for pair, protocol in results["pairs"].items():
        if protocol:
            facts = "; ".join(f"{key} {_escaped(value)}" for key, value in protocol.items())
            lines.append(f"- {_escaped(pair)}: {facts}.")
    if results["machines"]:
        lines.append(f"- Each job ran on {_escaped(' or '.join(results['machines']))}.")
    if audited := [run for run in results["runs"] if run["best_ap50"] is not None]:
        gaps = [run["best_ap50"] - run["guard_ap50"] for run in audited]
        lines.append(
            f"- In the {len(gaps)} runs whose checked checkpoints were all validated, the guard's "
            f"choice is {mean(gaps):.1f} below the best by target labels on average, and "
            f"{max(gaps):.1f} at most."
        )
    if results["not_run"]:
        lines.append(f"- {len(results['not_run'])} jobs have not run yet.")
    for job in results["failed"]:
        name = f"`{job['method']}` on {_escaped(job['pair'])}, seed {job['seed']}"
        lines.append(f"- **Failed:** {name}: {_escaped(job['reason'])}")
    return "\n".join(lines) + "\n"


def draw_comparison(results: Entry, path: Path) -> None:
    """A panel for each pair: bars for the means, and a dot for each seed."""
    methods, pairs = _methods(results), list(results["pairs"])
    figure = Figure((2 + 2.6 * len(pairs), 1.2 + 0.27 * len(methods)), layout="constrained")
    [panels] = figure.subplots(1, len(pairs), sharey=True, squeeze=False)
    for panel, pair in zip(panels, pairs, strict=True):
        runs = [run for run in results["runs"] if run["pair"] == pair]
        for position, method in enumerate(methods):
            if scores := [run["ap50"] for run in runs if run["method"] == method]:
                colour = "#b4b9c2" if method in REFERENCE_ROWS else "#4c86d9"
                panel.barh(position, mean(scores), color=colour)
                panel.plot(scores, [position] * len(scores), "k.", markersize=4)
        panel.set(title=pair, xlabel="AP50, last checkpoint")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(methods)), methods)
    panels[0].invert_yaxis()
    figure.savefig(path, format="png", dpi=110)


def _methods(results: Entry) -> list[str]:
    return list(dict.fromkeys(cell["method"] for cell in results["cells"]))


def _format_cell(cell: Entry | None, results: Entry) -> str:
    if cell is None:
        return ""
    key, done = (cell["method"], cell["pair"]), len(cell["seeds"])
    failed = sum((job["method"], job["pair"]) == key for job in results["failed"])
    if not done:
        return "failed" if failed else "not run"
    parts = [f"**{_format_score(cell['ap50'])}**"]
    if cell["guard_ap50"]:
        parts.append(f"guard {cell['guard_ap50']['mean']:.1f}")
    parts.append(f"{cell['training_seconds']['mean'] / 60:.1f} min")
    planned = f" of {cell['planned']}" if done < cell["planned"] else ""
    parts.append(f"{done}{planned} seed{'s' * (cell['planned'] > 1)}")
    return ", ".join(parts) + (f", {failed} failed" if failed else "")


def _format_score(spread: Entry | None) -> str:
    if spread is None:
        return ""
    return f"{spread['mean']:.1f}" + ("" if spread["std"] is None else f" ± {spread['std']:.1f}")


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _escaped(text: str) -> str:
    """Text on one line, with Markdown's special characters escaped."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
