"""Where a chart's lines and ticks go. The page draws them as SVG, so their names stay text."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Points = Sequence[tuple[float, float]]
Chart = dict[str, Any]

WIDTH, HEIGHT = 440, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 14, 10, 36
_MOST_POINTS = 200


def logged_scalars(folder: Path) -> dict[str, Points]:
    """A stage's training log. A resumed stage has a log for each start, and the later one holds."""
    logged: dict[str, dict[int, float]] = defaultdict(dict)
    for log in sorted(folder.glob("*/vis_data/scalars.json")):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A killed process may leave half a line.
                entry = json.loads(line)
                for key, value in entry.items():
                    if "iter" in entry and isinstance(value, int | float):  # Val has no `iter`.
                        logged[key][entry["iter"]] = value
    return {key: sorted(values.items()) for key, values in logged.items()}


def line_chart(
    title: str,
    lines: Mapping[str, Points],
    x_label: str = "iteration",
    marks: Mapping[str, float] | None = None,
) -> Chart | None:
    """None if there is nothing to draw. `marks` are named places along x. The y axis includes 0."""
    drawn = {name: points for name in lines if (points := _thinned(lines[name]))}
    if not drawn:
        return None
    xs, ys = zip(*(point for points in drawn.values() for point in points), strict=True)
    right = max([*xs, *(marks or {}).values()]) or 1
    y_ticks = _ticks(min(*ys, 0), max(*ys, 0))

    def across(x: float) -> float:
        return round(_LEFT + x / right * (WIDTH - _LEFT - _RIGHT), 1)

    def down(y: float) -> float:
        share = (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0])
        return round(_TOP + share * (HEIGHT - _TOP - _BOTTOM), 1)

    return dict(
        title=title,
        x_label=x_label,
        size=(WIDTH, HEIGHT),
        frame=(_LEFT, _TOP, WIDTH - _RIGHT, HEIGHT - _BOTTOM),
        lines={name: [(across(x), down(y)) for x, y in drawn[name]] for name in drawn},
        x_ticks=[(across(x), f"{x:g}") for x in _ticks(0, right) if x <= right],
        y_ticks=[(down(y), f"{y:g}") for y in y_ticks],
        marks={name: across(x) for name, x in (marks or {}).items()},
    )


def _thinned(points: Iterable[tuple[float, float]]) -> Points:
    finite = [(x, y) for x, y in points if math.isfinite(y)]
    return finite[::-1][:: len(finite) // _MOST_POINTS + 1][::-1]  # The last one always stays.


def _ticks(low: float, high: float) -> list[float]:
    """Round values that enclose the range."""
    span = (high - low) or abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5 + 1e-9)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
