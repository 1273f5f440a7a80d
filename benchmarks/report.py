"""Turning stored results into Markdown tables and a plot of coverage over time."""

import collections
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu

from benchmarks.fuzzers import AFL, BUILT_IN, LIBFUZZER, OURS, OURS_TWO_WORKERS, PEERS, Mode
from benchmarks.trials import Result

# Each target's trials, by fuzzer.
Table = dict[str, dict[str, list[Result]]]
Measure = Callable[[Result], float]

_PEERS = [peer.name for peer in PEERS]


def arrange(results: Iterable[Result], mode: Mode) -> Table:
    """Where trials of one fuzzer come from different versions of it, only the latest version's are kept."""
    table: Table = collections.defaultdict(dict)
    for result in sorted(results, key=lambda result: -result.finished):
        if result.mode == mode:
            trials = table[result.target].setdefault(result.fuzzer, [])
            if not trials or trials[0].fingerprint == result.fingerprint:
                trials.append(result)
    return dict(sorted(table.items()))


def _names(*tables: Table) -> list[str]:
    present = {name for table in tables for row in table.values() for name in row}
    return [name for name in BUILT_IN if name in present] + sorted(present - set(BUILT_IN))


def _branches(result: Result) -> float:
    return result.branches


def _speed(result: Result) -> float:
    return result.executions / result.seconds


def _median(trials: Sequence[Result], measure: Measure) -> float:
    return statistics.median(map(measure, trials))


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _figures(table: Table, measure: Measure) -> str:
    def cell(trials: Sequence[Result]) -> str:
        values = [measure(trial) for trial in trials]
        return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f}; n={len(values)})"

    names = _names(table)
    rows = [[target, *(cell(row[n]) if n in row else "" for n in names)] for target, row in table.items()]
    return _markdown([["target", *names], *rows])


def _comparison(table: Table, name: str, rivals: Sequence[str], measure: Measure, title: str) -> str:
    """`name` against the best of `rivals` on each target; nothing if they never met."""
    rows, ratios = [], []
    for target, row in table.items():
        medians = {rival: _median(row[rival], measure) for rival in rivals if rival in row}
        if name not in row or not any(medians.values()):
            continue
        best = max(medians, key=medians.__getitem__)
        ratios.append(_median(row[name], measure) / medians[best])
        p = mannwhitneyu([measure(r) for r in row[name]], [measure(r) for r in row[best]]).pvalue
        rows.append([target, best, f"{ratios[-1]:.3f}", f"{p:.3f}"])
    if not rows:
        return ""
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0
    header = ["target", "against", "ratio of medians", "Mann-Whitney p"]
    return f"### {title}\n\n" + _markdown([header, *rows, ["geometric mean", "", f"**{mean:.3f}**", ""]])


def _variants(table: Table, measure: Measure, what: str) -> str:
    """Each variant's median as a share of ours, on the targets where all of them ran."""
    names = [name for name in _names(table) if name not in BUILT_IN]
    full = {target: row for target, row in table.items() if {OURS.name, *names} <= row.keys()}
    if not names or not full:
        return ""
    rows = [["variant", *full, "geometric mean"]]
    for name in names:
        ratios = [
            _median(row[name], measure) / (_median(row[OURS.name], measure) or 1) for row in full.values()
        ]
        mean = statistics.geometric_mean(ratios) if all(ratios) else 0
        rows.append([name, *(f"{ratio:.2f}" for ratio in ratios), f"**{mean:.3f}**"])
    return f"### {what}, each variant / ours\n\n" + _markdown(rows)


def _section(table: Table, mode: Mode) -> list[str]:
    ours, two = OURS.name, OURS_TWO_WORKERS.name
    fastest = LIBFUZZER.name if mode is Mode.HARNESS else AFL.name
    parts = [
        "## Harnesses\n" if mode is Mode.HARNESS else "## Plain programs\n",
        "### Branches of the library\n\n" + _figures(table, _branches),
        "### Executions a second\n\n" + _figures(table, _speed),
        _comparison(table, ours, _PEERS, _branches, "Branches, ours / best peer"),
        _comparison(table, ours, [fastest], _speed, f"Executions, ours / {fastest}"),
        _comparison(table, two, [ours], _speed, "Executions, two workers / one"),
    ]
    parts += [_variants(table, _branches, "Branches"), _variants(table, _speed, "Executions")]
    restarted = [
        f"{name} on {target} ({sum(trial.restarts for trial in trials)})"
        for target, row in table.items()
        for name, trials in row.items()
        if any(trial.restarts for trial in trials)
    ]
    if restarted:
        parts.append(f"Restarts after a crash, a hang or a lack of memory: {', '.join(restarted)}.\n")
    return parts


def markdown(results: Sequence[Result]) -> str:
    parts = [
        f"# Trials of {results[0].seconds} s\n",
        "Each figure is a median, with the range and the number of trials. The p values are two-sided. "
        f"The highest load average at the end of a trial was {max(r.load_average for r in results):.1f}.\n",
    ]
    for mode in Mode:
        if table := arrange(results, mode):
            parts += _section(table, mode)
    return "\n".join(filter(None, parts))


def plot(results: Sequence[Result], path: Path) -> None:
    tables = {mode: arrange(results, mode) for mode in Mode}
    colors = {name: f"C{index}" for index, name in enumerate(_names(*tables.values()))}
    panels = [(f"{target}, {mode}", row) for mode, table in tables.items() for target, row in table.items()]
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(4.2 * columns, 7), 3.1 * rows + 0.8), layout="constrained")
    lines = {}
    for index, (title, row) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index, title=title, xlabel="seconds", ylabel="branches")
        for name, trials in row.items():
            curves = numpy.array([trial.curve for trial in trials])
            seconds, branches = curves[0, :, 0], curves[:, :, 1]
            (lines[name],) = axes.plot(seconds, numpy.median(branches, axis=0), color=colors[name])
            axes.fill_between(seconds, branches.min(0), branches.max(0), color=colors[name], alpha=0.15, lw=0)
    figure.suptitle("Coverage over time: the median and range of trials")
    figure.legend([lines[name] for name in colors], colors, loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=110)
