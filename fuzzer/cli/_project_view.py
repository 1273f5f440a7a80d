"""Showing a project: one live view while it runs, and its closing summary."""

import dataclasses
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.text import counted, duration, printable, table_lines
from fuzzer.cli._lines import outcome_lines
from fuzzer.cli._output import notify, print_json, print_lines
from fuzzer.cli._summary import as_json, checked_line, finding_lines
from fuzzer.cli._view import Screen, agent_lines
from fuzzer.output.layout import FindingKind
from fuzzer.output.request_log import Request
from fuzzer.project.member import Member
from fuzzer.project.result import ProjectResult, bugs_of
from fuzzer.project.supervisor import Project

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fuzzer.agents.agent import Agent

_REDRAW_S, _FIXED_ROWS, _LISTED_REQUESTS = 0.5, 7, 4


def _state(member: Member) -> str:
    if member.problem:
        return "left out"
    if member.turn.runs:
        return "running" if member.has_run_seeds else "seeds" if member.is_up else "starting"
    return "off target" if member.is_irrelevant else "waiting"


def _row(member: Member, total_s: float) -> list[str]:
    if not (stats := member.stats):
        return [printable(member.name), _state(member)]
    found, hangs = stats.last_seen[None], stats.saved(FindingKind.HANG)
    return [
        printable(member.name),
        _state(member),
        f"{member.fuzzed_s / max(total_s, 1e-9):.0%}",
        f"{stats.executions / max(member.fuzzed_s, 1):,.0f}",
        f"{stats.best_worker.edges:,}",
        duration(time.time() - found) if found else "",
        str(stats.bugs or ""),
        str(hangs or ""),
    ]


def _totals(project: Project) -> str:
    members = project.members
    runs = sum(member.stats.executions for member in members if member.stats)
    pending = any(member.campaign.triage.pending for member in members if member.campaign)
    hangs = sum(member.stats.saved(FindingKind.HANG) for member in members if member.stats)
    bugs = f"{len(bugs_of(members))}{'+' * pending}"
    return f"{runs:,} runs, edges {len(project.edges):,}, bugs {bugs}, hangs {hangs}"


class ProjectView:
    def __init__(self, agent: "Agent | None") -> None:
        self._screen = Screen() if sys.stderr.isatty() else None
        self.notify = self._screen.notify if self._screen else notify
        self._agent = agent
        self._next_s = 0.0 if self._screen else 1.0

    def close(self) -> None:
        if self._screen:
            self._screen.close()

    def requests(self) -> list[Request]:
        return self._agent.requests() if self._agent else []

    def agent_lines(self, most: int = 0) -> list[str]:
        return agent_lines(self._agent, {}, most)

    def poll(self, project: Project) -> None:
        if (seconds := project.seconds) < self._next_s and not all(one.has_ended for one in project.members):
            return
        if self._screen:
            self._next_s = seconds + _REDRAW_S
            self._screen.show(self._panel(project, self._screen.height))
        elif not project.stop_reason:
            self._next_s = seconds + min(max(seconds / 2, 4), 60)
            running = ", ".join(member.name for member in project.members if member.turn.runs)
            notify(f"[{duration(seconds)}] {_totals(project)}; running {running}")

    def _panel(self, project: Project, height: int) -> "RenderableType":
        from rich.console import Group
        from rich.panel import Panel
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, expand=True, header_style="dim", pad_edge=False)
        table.add_column("harness", ratio=1, no_wrap=True)
        table.add_column("state", no_wrap=True, min_width=8)
        for title in ("time", "runs/s", "edges", "last find", "bugs", "hangs"):
            table.add_column(title, justify="right", no_wrap=True)
        members, below = project.members, self.agent_lines(_LISTED_REQUESTS)
        total_s, room = sum(member.fuzzed_s for member in members), max(height - _FIXED_ROWS - len(below), 1)
        if len(members) > room:
            below.insert(0, f"and {len(members) - room + 1} more, which `fuzzer status` lists")
            members = sorted(
                members, key=lambda one: (not one.turn.runs, not (one.stats and one.stats.bugs))
            )[: room - 1]
        for member in members:
            has_bugs = member.problem or (member.stats and member.stats.bugs)
            table.add_row(
                *map(Text, _row(member, total_s)),
                style="red" if has_bugs else "bold" if member.turn.runs else "",
            )
        lines = [Text(printable(line), no_wrap=True, overflow="ellipsis") for line in below]
        totals = Text(f"{duration(project.seconds)}  {_totals(project)}")
        name = Text(printable(f"frontier-fuzzer: {project.folder}"))
        return Panel(Group(totals, Text(), table, *lines), title=name, subtitle=Text("Ctrl-C stops"))


def _json(result: ProjectResult, requests: list[Request]) -> dict[str, object]:
    return {
        "stopped": result.stop_reason,
        "seconds": round(result.seconds, 2),
        "executions": sum(one.executions for one in result.harnesses.values()),
        "edges": result.edges,
        "bugs": list(map(dataclasses.asdict, result.bugs)),
        "suspects": list(map(dataclasses.asdict, result.suspects)),
        "left_out": result.left_out,
        "warnings": result.warnings,
        "wanted_lines": list(map(dataclasses.asdict, result.wanted_lines)),
        "requests": list(map(dataclasses.asdict, requests)),
        "harnesses": {
            name: as_json(one, None) | {"seconds": round(result.fuzzed_s[name], 2)}
            for name, one in result.harnesses.items()
        },
    }


def print_project_summary(result: ProjectResult, out: Path, view: ProjectView, in_json: bool) -> None:
    if in_json:
        return print_json(_json(result, view.requests()))
    rows = [("harness", "time", "runs", "edges", "inputs", "bugs")]
    checks: dict[str, list[str]] = {}
    for name, one in result.harnesses.items():
        figures = (one.executions, one.coverage.edges, one.corpus_size, len(one.bugs))
        rows.append((name, duration(result.fuzzed_s[name]), *(f"{figure:,}" for figure in figures)))  # type: ignore[arg-type]
        if one.checks:
            checks.setdefault(checked_line(one.checks), []).append(name)
    folder = shlex.quote(str(out))
    print_lines(
        f"Done after {duration(result.seconds)}: {result.stop_reason}.",
        *table_lines(rows),
        f"{counted(result.edges, 'edge')} in all.",
        *view.agent_lines(),
        *(f"{', '.join(names)}: {line}" if len(checks) > 1 else line for line, names in checks.items()),
        *outcome_lines(result.wanted_lines),
        *finding_lines(result),
        *(f"Warning: {text}." for text in result.warnings),
        f"Next: `fuzzer {'triage' if result.bugs else 'coverage'} {folder}`; the same command resumes.",
    )
