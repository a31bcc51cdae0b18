"""Lay out line charts, which charts.html draws as SVG."""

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
_MAX_POINTS = 200


def logged_scalars(folder: Path) -> dict[str, Points]:
    """A stage's logged values by name. After a resume, the later log overrides the earlier."""
    logged: dict[str, dict[int, float]] = defaultdict(dict)
    for log in sorted(folder.glob("*/vis_data/scalars.json")):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A killed process may leave half a line.
                entry = json.loads(line)
                for key, value in entry.items():
                    if "iter" in entry and isinstance(value, int | float):  # Validation has none.
                        logged[key][entry["iter"]] = value
    return {key: sorted(values.items()) for key, values in logged.items()}


def line_chart(
    title: str,
    lines: Mapping[str, Points],
    x_label: str = "iteration",
    marks: Mapping[str, float] | None = None,
) -> Chart | None:
    """A chart's SVG coordinates, or None if it is empty. `marks` are labelled vertical lines."""
    drawn = {name: points for name in lines if (points := _subsampled(lines[name]))}
    if not drawn:
        return None
    xs, ys = zip(*(point for points in drawn.values() for point in points), strict=True)
    x_max = max([*xs, *(marks or {}).values()]) or 1
    y_ticks = _ticks(min(*ys, 0), max(*ys, 0))

    def svg_x(x: float) -> float:
        return round(_LEFT + x / x_max * (WIDTH - _LEFT - _RIGHT), 1)

    def svg_y(y: float) -> float:
        fraction = (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0])
        return round(_TOP + fraction * (HEIGHT - _TOP - _BOTTOM), 1)

    return dict(
        title=title,
        x_label=x_label,
        size=(WIDTH, HEIGHT),
        frame=(_LEFT, _TOP, WIDTH - _RIGHT, HEIGHT - _BOTTOM),
        lines={name: [(svg_x(x), svg_y(y)) for x, y in drawn[name]] for name in drawn},
        x_ticks=[(svg_x(x), f"{x:g}") for x in _ticks(0, x_max) if x <= x_max],
        y_ticks=[(svg_y(y), f"{y:g}") for y in y_ticks],
        marks={name: svg_x(x) for name, x in (marks or {}).items()},
    )


def _subsampled(points: Iterable[tuple[float, float]]) -> Points:
    finite = [(x, y) for x, y in points if math.isfinite(y)]
    return finite[::-1][:: len(finite) // _MAX_POINTS + 1][::-1]  # Always keep the last point.


def _ticks(low: float, high: float) -> list[float]:
    """Evenly spaced round numbers that enclose the range."""
    span = (high - low) or abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5 + 1e-9)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
