"""A campaign's plot_data, scaled for drawing as SVG."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from fuzzer.output.afl_stats import PLOT_COLUMNS

WIDTH, HEIGHT = 460, 150
_MOST_POINTS, _MOST_TICKS = 460, 5
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))

Series = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    points: str  # for a polyline, in a box of WIDTH by HEIGHT
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def read_series(instance: Path, column: str) -> Series:
    """One column against seconds. Rows that are cut or damaged are passed over."""
    try:
        rows = (instance / "plot_data").read_text(errors="replace").splitlines()
    except OSError:
        return []
    series = []
    for row in rows:
        cells = row.split(",")
        try:
            point = float(cells[0]), float(cells[PLOT_COLUMNS.index(column)])
        except (ValueError, IndexError):
            continue
        if all(0 <= value < 1e18 for value in point):
            series.append(point)
    return series


def short_number(value: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= unit * 0.9995:
            return f"{value / unit:.3g}{suffix}"
    return f"{value:.3g}"


def _step(span: float) -> int:
    """The least of 1, 2, 5, 10, 20 and so on that divides `span` into few enough parts."""
    steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return int(next(step for step in steps if span / step <= _MOST_TICKS))


def chart(title: str, series: Series) -> Chart | None:
    if len(series) < 2:
        return None
    end, highest = max(max(x for x, _ in series), 1), max(max(y for _, y in series), 1)
    y_step = _step(highest)
    top = math.ceil(highest / y_step) * y_step
    unit, name = next(((unit, name) for unit, name in _TIME_UNITS if end >= 3 * unit), _TIME_UNITS[-1])
    x_step = _step(end / unit)
    drawn = [*series[: -1 : math.ceil(len(series) / _MOST_POINTS)], series[-1]]
    return Chart(
        title,
        " ".join(f"{x / end * WIDTH:.1f},{HEIGHT - y / top * HEIGHT:.1f}" for x, y in drawn),
        [(round(x * unit / end * WIDTH, 1), f"{x} {name}") for x in range(0, int(end / unit) + 1, x_step)],
        [(round(HEIGHT - y / top * HEIGHT, 1), short_number(y)) for y in range(0, top + 1, y_step)],
    )
