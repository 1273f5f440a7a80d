"""The closing summary of a campaign."""

import dataclasses
import json
import shlex
from pathlib import Path

from fuzzer.base.text import printable
from fuzzer.cli._view import agent_lines
from fuzzer.cli._words import counted, duration
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import FindingKind

_LISTED = 5
_HEADINGS = {
    FindingKind.CRASH: "crashes not grouped into bugs",
    FindingKind.HANG: "hangs",
    FindingKind.OUT_OF_MEMORY: "inputs that run out of memory",
    FindingKind.UNCONFIRMED: "crashes that a fresh process did not repeat",
}


def _reproduce(campaign: Campaign, path: Path) -> str:
    setup = campaign.setup
    target = setup.target.alone(setup.harness, campaign.shown_by.get(path))
    if (
        setup.harness
        and (before := campaign.output.history_of(path)).is_dir()
        and not (target.input_file or target.extension)
    ):
        return f"{target.reproduce(str(before))}/*"
    return target.reproduce(str(path))


def _as_json(campaign: Campaign) -> str:
    stats, best_worker, consultant = campaign.stats, campaign.stats.best_worker, campaign.consultant
    summary = {
        "stopped": campaign.stop_reason,
        "seconds": round(campaign.seconds, 2),
        "executions": stats.executions,
        "edges": best_worker.edges,
        "total_edges": best_worker.total_edges,
        "frontier": best_worker.frontier,
        "corpus": len(campaign.output.queue.paths),
        "stability": best_worker.stability,
        "bugs": [{**dataclasses.asdict(bug), "file": str(bug.file)} for bug in campaign.bugs.bugs.values()],
        **{
            fault.value: [
                {"file": str(path), "reproduce": _reproduce(campaign, path)} for path in shelf.paths
            ]
            for fault, shelf in campaign.output.findings.items()
        },
        "mutators": {name: dataclasses.asdict(tally) for name, tally in stats.plugins().items()},
        "requests": [dataclasses.asdict(request) for request in consultant.requests.all()]
        if consultant
        else [],
    }
    return json.dumps(summary, indent=2)


def _finding_lines(campaign: Campaign) -> list[str]:
    lines, bugs = [], campaign.bugs
    if bugs.bugs:
        lines.append(f"{counted(len(bugs.bugs), 'bug')} in {counted(len(bugs.grouped), 'crash', 'crashes')}:")
    for bug in bugs.bugs.values():
        lines += [f"  {bug.title}" + (f" at {bug.place}" if bug.place else ""), f"    {bug.reproduce}"]
    for fault, shelf in campaign.output.findings.items():
        paths = [path for path in shelf.paths if path not in bugs.grouped]
        if paths:
            lines.append(f"{_HEADINGS[fault]}: {len(paths)}; to reproduce:")
        lines += [f"  {_reproduce(campaign, path)}" for path in paths[:_LISTED]]
        if len(paths) > _LISTED:
            lines.append(f"  and likewise for the rest of {shelf.folder}")
    return lines or ["No crashes or hangs."]


def _as_text(campaign: Campaign) -> str:
    stats, best_worker, out = (
        campaign.stats,
        campaign.stats.best_worker,
        shlex.quote(str(campaign.settings.out)),
    )
    next_step = (
        f"`fuzzer triage {out}` gives each bug's stack and severity"
        if stats.saved(FindingKind.CRASH)
        else f"`fuzzer branches {out}` shows what blocks progress"
    )
    lines = [
        f"Done after {duration(campaign.seconds)}: {campaign.stop_reason}.",
        f"{counted(stats.executions, 'run')} at {stats.executions / campaign.seconds:,.0f}/s; "
        f"{best_worker.edges:,} of {best_worker.total_edges:,} edges; "
        f"{counted(len(campaign.output.queue.paths), 'input')}; stability {best_worker.stability:.1%}",
        *agent_lines(campaign),
        *_finding_lines(campaign),
        f"Next: {next_step}; -i - resumes.",
    ]
    return "\n".join(map(printable, lines))


def print_summary(campaign: Campaign, as_json: bool) -> int:
    """Returns the number of confirmed findings in the folder."""
    print(_as_json(campaign) if as_json else _as_text(campaign))
    return sum(campaign.stats.saved(fault) for fault in FindingKind if fault is not FindingKind.UNCONFIRMED)
