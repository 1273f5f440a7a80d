"""The closing summary of a campaign."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.text import counted, duration
from fuzzer.cli._lines import outcome_lines
from fuzzer.cli._output import print_json, print_lines
from fuzzer.cli._view import agent_lines
from fuzzer.engine.campaign.live_triage import Bug
from fuzzer.engine.campaign.result import Result, SavedFinding
from fuzzer.engine.messages import Checks
from fuzzer.findings.replayer import State
from fuzzer.output.layout import FindingKind

if TYPE_CHECKING:
    from fuzzer.agents.agent import Agent
    from fuzzer.project.result import ProjectResult

_LISTED = 5
_HEADINGS = {
    FindingKind.CRASH: "crashes not grouped into bugs",
    FindingKind.HANG: "hangs",
    FindingKind.OUT_OF_MEMORY: "inputs that run out of memory",
    FindingKind.UNCONFIRMED: "crashes that a fresh process did not repeat",
    FindingKind.LEAK: "leaks not grouped into bugs",
    FindingKind.EXIT: "exits not grouped",
}


def as_json(result: Result, agent: "Agent | None") -> dict[str, object]:
    return {
        "stopped": result.stop_reason,
        "seconds": round(result.seconds, 2),
        "executions": result.executions,
        "edges": result.coverage.edges,
        "total_edges": result.coverage.total_edges,
        "frontier": result.coverage.frontier,
        "corpus": result.corpus_size,
        "stability": result.coverage.stability,
        "bugs": list(map(dataclasses.asdict, result.bugs)),
        **{
            kind.value: [{"file": one.file, "reproduce": one.reproduce} for one in saved]
            for kind, saved in result.findings.items()
        },
        "suspects": list(map(dataclasses.asdict, result.suspects)),
        "written": result.written,
        "edges_in_all": result.edges_in_all or result.coverage.edges,
        "exit_places": list(map(dataclasses.asdict, result.exits)),
        "fixed": list(map(dataclasses.asdict, result.fixed)),
        "checked": result.checks and dataclasses.asdict(result.checks),
        "warnings": result.warnings,
        "wanted_lines": list(map(dataclasses.asdict, result.wanted_lines)),
        "mutators": {name: dataclasses.asdict(tally) for name, tally in result.mutators.items()},
        "requests": list(map(dataclasses.asdict, agent.requests() if agent else ())),
    }


def checked_line(checks: Checks) -> str:
    sanitizers = ", ".join(checks.sanitizers) or "no sanitizer, so most memory errors pass unseen"
    on_finds = f"; finds also with {', '.join(checks.sanitizers_on_finds)}" * bool(checks.sanitizers_on_finds)
    leaks = "leaks checked" if checks.leaks else "leaks not checked"
    return f"Ran in {checks.mode} mode with {sanitizers}{on_finds}; {leaks}."


def _bug_lines(bugs: list[Bug]) -> list[str]:
    lines = []
    for bug in bugs:
        remarks = f" at {bug.place}" * bool(bug.place) + ", which came back after a fix" * bug.came_back
        remarks += f", after {counted(bug.earlier_inputs, 'earlier input')}" * bool(bug.earlier_inputs)
        lines += [
            f"  {bug.title}{remarks}",
            *[f"    {bug.review}"] * bool(bug.review),
            f"    {bug.reproduce}",
        ]
    return lines


def _listing(heading: str, saved: list[SavedFinding]) -> list[str]:
    lines = [f"{heading}: {len(saved)}; to reproduce:"]
    for one in saved[:_LISTED]:
        lines += [f"  {one.reproduce}", *[f"    cannot be checked: {one.why}"] * bool(one.why)]
    folders = ", ".join(dict.fromkeys(str(one.file.parent) for one in saved[_LISTED:]))
    return lines + [f"  and likewise for the rest of {folders}"] * (len(saved) > _LISTED)


def finding_lines(result: "Result | ProjectResult") -> list[str]:
    grouped = counted(sum(bug.crashes for bug in result.bugs), "input")
    lines = (
        [f"{counted(len(result.bugs), 'bug')} in {grouped}:", *_bug_lines(result.bugs)] if result.bugs else []
    )
    if result.suspects:
        lines += [
            f"{counted(len(result.suspects), 'suspect')}, not counted as bugs:",
            *_bug_lines(result.suspects),
        ]
    for kind, saved in result.findings.items():
        if rest := [one for one in saved if not one.grouped and one.state is not State.FIXED]:
            lines += _listing(_HEADINGS[kind], rest)
    if result.exits:
        heading = f"The target exited, or hid a fault, at {counted(len(result.exits), 'place')}"
        lines += [f"{heading} (--fail-on-exit makes that fail a run):", *_bug_lines(result.exits[:_LISTED])]
        lines += ["  and more, which `fuzzer triage` lists"] * (len(result.exits) > _LISTED)
    if not lines:
        lines = [
            "No crashes or hangs, but see the warning below." if result.warnings else "No crashes or hangs."
        ]
    if result.fixed:
        lines += ["Fixed, since the target was rebuilt:", *(f"  {fixed}" for fixed in result.fixed)]
    return lines


def print_summary(result: Result, out: Path, agent: "Agent | None", in_json: bool = False) -> None:
    if in_json:
        return print_json(as_json(result, agent))
    coverage, folder = result.coverage, shlex.quote(str(out))
    next_step = (
        f"`fuzzer triage {folder}` gives each bug's stack and severity"
        if result.bugs or result.suspects or result.exits or result.findings[FindingKind.CRASH]
        else f"`fuzzer coverage {folder}` and `fuzzer branches {folder}` show what blocks progress"
    )
    print_lines(
        f"Done after {duration(result.seconds)}: {result.stop_reason}.",
        f"{counted(result.executions, 'run')} at {result.executions / result.seconds:,.0f}/s; "
        f"{coverage.edges:,} of {coverage.total_edges:,} edges; "
        f"{counted(result.corpus_size, 'input')}; stability {coverage.stability:.1%}",
        *[f"{result.edges_in_all:,} edges with the model-written {', '.join(result.written)}"]
        * bool(result.written),
        *agent_lines(agent, result.mutators),
        *([checked_line(result.checks)] if result.checks else []),
        *outcome_lines(result.wanted_lines),
        *finding_lines(result),
        *(f"Warning: {text}." for text in result.warnings),
        f"Next: {next_step}; -i - resumes.",
    )
