"""Showing a running campaign: a live view on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from fuzzer.base.text import counted, duration, printable
from fuzzer.cli._output import notify
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import PluginTally
from fuzzer.output.layout import FindingKind

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fuzzer.agents.agent import Agent

_BLOCKS = " ▁▂▃▄▅▆▇█"
_PLOT_ROWS, _LISTED = 6, 6
_FIXED_ROWS = _PLOT_ROWS + 10  # the frame, the figures, the agent's headline and the cursor's line
_REDRAW_S = 0.5
_OTHERS = (
    ("hangs", FindingKind.HANG),
    ("ooms", FindingKind.OUT_OF_MEMORY),
    ("unconfirmed", FindingKind.UNCONFIRMED),
    ("exits", FindingKind.EXIT),
)


def _bugs(campaign: Campaign) -> str:
    """With a plus while some crashes are still to be grouped."""
    return f"{campaign.stats.bugs + campaign.stats.bugs_elsewhere}{'+' if campaign.triage.pending else ''}"


class PlainView(Extension):
    _next_s = 1.0
    notify = staticmethod(notify)

    def poll(self, campaign: Campaign) -> None:
        stats = campaign.stats
        if stats.seconds < self._next_s:
            return
        self._next_s = stats.seconds + min(max(stats.seconds / 2, 4), 60)
        notify(
            f"[{duration(stats.seconds)}] {stats.executions:,} runs, {stats.speed(5):,.0f}/s, "
            f"edges {stats.best_worker.edges:,}, frontier {stats.best_worker.frontier:,}, "
            f"corpus {len(campaign.output.queue.paths):,}, "
            f"bugs {_bugs(campaign)}, crashes {stats.saved(FindingKind.CRASH)}, "
            f"hangs {stats.saved(FindingKind.HANG)}"
            + "".join(f", {name} {stats.saved(kind)}" for name, kind in _OTHERS[1:] if stats.saved(kind))
        )


def plot(curve: list[tuple[float, int]], width: int) -> list[str]:
    """Edges over time. The axis starts near the first value, so that late gains still show."""
    points = [point for point in curve if point[1]]
    if not points:
        return [""] * _PLOT_ROWS
    high = max(edges for _, edges in points)
    low = max(points[0][1] - max((high - points[0][1]) // 8, 1), 0)
    width, at, heights = max(width - 9, 1), 0, []
    for column in range(1, width + 1):
        while at + 1 < len(points) and points[at + 1][0] <= points[-1][0] * column / width + 1e-9:
            at += 1
        heights.append(round((points[at][1] - low) / (high - low) * _PLOT_ROWS * 8))
    labels = {_PLOT_ROWS - 1: f"{high:,}", 0: f"{low:,}"}
    return [
        f"{labels.get(row, ''):>8} "
        + "".join(_BLOCKS[min(max(height - 8 * row, 0), 8)] for height in heights)
        for row in reversed(range(_PLOT_ROWS))
    ]


class Screen:
    """A terminal with one panel that is redrawn, and notices that scroll above it."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        # Nothing is markup: much of what is shown comes from targets and models.
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )

    @property
    def height(self) -> int:
        return self._console.height

    def show(self, panel: "RenderableType") -> None:
        with contextlib.suppress(OSError):
            self._live.start()
            self._live.update(panel, refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def notify(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(printable(text))


class LiveView(Screen, Extension):
    def __init__(self, agent: "Agent | None") -> None:
        super().__init__()
        self._agent, self._drawn_at = agent, 0.0

    def poll(self, campaign: Campaign) -> None:
        if time.monotonic() - self._drawn_at >= _REDRAW_S or campaign.stop_reason:
            self._drawn_at = time.monotonic()
            self.show(self._panel(campaign))

    def _panel(self, campaign: Campaign) -> "RenderableType":
        from rich.console import Group
        from rich.panel import Panel
        from rich.table import Table
        from rich.text import Text

        stats, best = campaign.stats, campaign.stats.best_worker
        grid = Table.grid(padding=(0, 2), expand=True)
        for _ in range(2):
            grid.add_column(style="dim", no_wrap=True)
            grid.add_column(ratio=1, no_wrap=True)
        found, crashes = stats.last_seen[None], stats.saved(FindingKind.CRASH)
        bugs = Text(f"{_bugs(campaign)}, from {counted(crashes, 'crash', 'crashes')}", "bold red")
        bugs.append(f" and {counted(leaks, 'leak')}" if (leaks := stats.saved(FindingKind.LEAK)) else "")
        others = ", ".join(f"{name} {stats.saved(kind)}" for name, kind in _OTHERS if stats.saved(kind))
        elapsed = duration(stats.seconds) + ("" if best.started else ", running seeds")
        last_find = f"{duration(time.time() - found)} ago" if found else "none yet"
        corpus = counted(len(campaign.output.queue.paths), "input")
        frontier = counted(best.frontier, "branch", "branches")
        grid.add_row("time", elapsed, "edges", f"{best.edges:,} of {best.total_edges:,}")
        grid.add_row("speed", f"{stats.speed(3):,.0f}/s", "frontier", frontier)
        grid.add_row("runs", f"{stats.executions:,}", "corpus", corpus)
        grid.add_row("last find", last_find, "stability", f"{best.stability:.1%}")
        grid.add_row(
            "bugs",
            bugs if crashes or stats.bugs or stats.bugs_elsewhere else "none",
            "other",
            others or "none",
        )
        lines = [Text(line, "green") for line in plot(stats.curve, self._console.width - 4)]
        listed = min(max((self._console.height - _FIXED_ROWS) // 2, 1), _LISTED)
        lines += [
            Text(printable(line), no_wrap=True, overflow="ellipsis")
            for line in agent_lines(self._agent, stats.plugins(), listed)
        ]
        title = Text(printable(f"frontier-fuzzer: {campaign.settings.target.argv[0]}"))
        return Panel(Group(grid, Text(), *lines), title=title, subtitle=Text("Ctrl-C stops"))


def agent_lines(agent: "Agent | None", mutators: dict[str, PluginTally], most: int = 0) -> list[str]:
    """A line for each request and mutator; with `most`, only for that many of the latest."""
    lines = [agent.headline(), *(f"  {request}" for request in agent.requests()[-most:])] if agent else []
    for name, tally in list(mutators.items())[-most:]:
        failure = f"; set aside: {tally.failure}" if tally.failure else ""
        lines.append(
            f"mutator {name}: {tally.calls:,} calls, {tally.finds:,} finds, {tally.edges:,} edges{failure}"
        )
    return lines


def open_view(agent: "Agent | None", live: bool = True) -> PlainView | LiveView:
    return LiveView(agent) if live and sys.stderr.isatty() else PlainView()
