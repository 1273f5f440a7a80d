"""The closing summary of a campaign."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.text import counted, duration
from fuzzer.cli._output import print_json, print_lines
from fuzzer.cli._view import agent_lines
from fuzzer.engine.campaign.result import Result
from fuzzer.output.layout import FindingKind

if TYPE_CHECKING:
    from fuzzer.agents.mutator.loop import MutatorAgent

_LISTED = 5
_HEADINGS = {
    FindingKind.CRASH: "crashes not grouped into bugs",
    FindingKind.HANG: "hangs",
    FindingKind.OUT_OF_MEMORY: "inputs that run out of memory",
    FindingKind.UNCONFIRMED: "crashes that a fresh process did not repeat",
}


def _as_json(result: Result, agent: "MutatorAgent | None") -> dict[str, object]:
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
        "mutators": {name: dataclasses.asdict(tally) for name, tally in result.mutators.items()},
        "requests": list(map(dataclasses.asdict, agent.requests.all() if agent else ())),
    }


def _finding_lines(result: Result) -> list[str]:
    grouped = counted(sum(bug.crashes for bug in result.bugs), "crash", "crashes")
    lines = [f"{counted(len(result.bugs), 'bug')} in {grouped}:"] if result.bugs else []
    for bug in result.bugs:
        lines += [f"  {bug.title}" + (f" at {bug.place}" if bug.place else ""), f"    {bug.reproduce}"]
    for kind, saved in result.findings.items():
        if rest := [one for one in saved if not one.grouped]:
            lines.append(f"{_HEADINGS[kind]}: {len(rest)}; to reproduce:")
            lines += [f"  {one.reproduce}" for one in rest[:_LISTED]]
            lines += [f"  and likewise for the rest of {rest[0].file.parent}"] * (len(rest) > _LISTED)
    return lines or ["No crashes or hangs."]


def print_summary(result: Result, out: Path, agent: "MutatorAgent | None", as_json: bool = False) -> None:
    if as_json:
        return print_json(_as_json(result, agent))
    coverage, folder = result.coverage, shlex.quote(str(out))
    next_step = (
        f"`fuzzer triage {folder}` gives each bug's stack and severity"
        if result.findings[FindingKind.CRASH]
        else f"`fuzzer branches {folder}` shows what blocks progress"
    )
    print_lines(
        f"Done after {duration(result.seconds)}: {result.stop_reason}.",
        f"{counted(result.executions, 'run')} at {result.executions / result.seconds:,.0f}/s; "
        f"{coverage.edges:,} of {coverage.total_edges:,} edges; "
        f"{counted(result.corpus_size, 'input')}; stability {coverage.stability:.1%}",
        *agent_lines(agent, result.mutators),
        *_finding_lines(result),
        f"Next: {next_step}; -i - resumes.",
    )
