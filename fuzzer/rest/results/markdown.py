"""Campaigns side by side as a Markdown report."""

import re
from collections.abc import Iterator

from fuzzer.base.text import printable
from fuzzer.rest.results.analysis import COLUMNS, Campaign, Shared, shared_findings


def _inert(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~!$@:#])", r"\\\1", printable(str(value)))


def _table(header: list[str], rows: list[list[object]], numbers_from: int) -> str:
    def line(cells: list[object]) -> str:
        return f"| {' | '.join(map(_inert, cells))} |"

    rule = "".join("|---:" if index >= numbers_from else "|---" for index in range(len(header))) + "|"
    return "\n".join([line([*header]), rule, *map(line, rows)])


def _finding(number: int, shared: Shared) -> Iterator[str]:
    record = shared.record
    yield f"### {number}. {_inert(record['flaw'])} in {_inert(record['where'])}"
    yield "\n".join(f"{n}. {_inert(step)}" for n, step in enumerate(record["sequence"], start=1))
    facts = {
        "fault": record["fault"],
        "state": record["state"],
        "set-up": record.get("set_up_failure"),
        "script": shared.found_by[0].folder / record["script"],
    }
    yield "\n".join(f"- {name}: {_inert(value)}" for name, value in facts.items() if value)


def _sections(campaigns: list[Campaign]) -> Iterator[str]:
    yield "# REST campaigns"
    rows = [[c.name, c.summary["seed"], *(c.summary[key] for key in COLUMNS)] for c in campaigns]
    yield _table(["campaign", "seed", *COLUMNS.values()], rows, 1)
    for campaign in campaigns:
        if failure := campaign.summary["failure"]:
            yield f"**{_inert(campaign.name)} failed:** {_inert(failure)}"

    yield "## Status codes"
    statuses = sorted({status for campaign in campaigns for status in campaign.summary["statuses"]})
    rows = [[status, *(c.summary["statuses"].get(status, 0) for c in campaigns)] for status in statuses]
    yield _table(["status", *(campaign.name for campaign in campaigns)], rows, 1)

    yield "## Findings"
    findings = list(enumerate(shared_findings(campaigns), start=1))
    rows = [
        [n, *(one.record[key] for key in ("flaw", "where", "what")), ", ".join(c.name for c in one.found_by)]
        for n, one in findings
    ]
    yield _table(["", "kind", "where", "what", "found by"], rows, 5) if rows else "None."
    for number, shared in findings:
        yield from _finding(number, shared)

    if skipped := {key: why for campaign in campaigns for key, why in campaign.summary["skipped"].items()}:
        yield "## Skipped operations"
        yield _table(["operation", "why"], [[*entry] for entry in skipped.items()], 2)


def as_markdown(campaigns: list[Campaign]) -> str:
    return "\n\n".join(_sections(campaigns)) + "\n"
