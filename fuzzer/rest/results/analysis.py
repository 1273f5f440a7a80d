"""`fuzzer rest analyze`: campaigns side by side, and as an HTML page."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.html import render_page
from fuzzer.rest.results.checks import Flaw, Symptom, says_nothing
from fuzzer.rest.results.log import LOG_NAME, Record, Tally, read_log

COLUMNS = {
    "seconds": "seconds",
    "requests": "requests",
    "operations": "operations",
    "operations_reached": "reached",
    "operations_2xx": "with a 2xx",
    "distinct_5xx": "distinct 5xx",
    "error_types": "error types",
    "schema_violations": "schema violations",
    "use_after_delete": "use after delete",
    "no_reply": "no reply",
    "depth": "depth",
    "sequences": "sequences",
}


@dataclass(frozen=True)
class Campaign:
    name: str  # Its label, numbered if others have the same.
    folder: Path
    tally: Tally
    summary: Record


@dataclass(frozen=True)
class Shared:
    """One finding, and the campaigns that have it."""

    key: str  # Its ID, the same in every campaign.
    record: Record
    found_by: list[Campaign]


def read_campaigns(logs_dir: Path) -> list[Campaign]:
    paths = [logs_dir] if logs_dir.is_file() else sorted(logs_dir.rglob(LOG_NAME))
    if not paths:
        raise UsageError(f"{logs_dir}: no {LOG_NAME} in it; give the --log-dir of `fuzzer rest run`")
    tallies = [read_log(path) for path in paths]
    labels = [tally.summary()["label"] for tally in tallies]
    return [
        Campaign(
            label if labels.count(label) == 1 else f"{label} #{labels[: index + 1].count(label)}",
            path.parent,
            tally,
            tally.summary(),
        )
        for index, (path, tally, label) in enumerate(zip(paths, tallies, labels, strict=True))
    ]


def by_weight(findings: list[Record]) -> list[Record]:
    order = {flaw.value: rank for rank, flaw in enumerate(Flaw)}
    return sorted(findings, key=lambda finding: (order.get(finding["flaw"], len(order)), finding["where"]))


def _key(finding: Record) -> str:
    parts = [finding["flaw"], finding["where"], finding["what"]]
    if finding["flaw"] == Flaw.SERVER_ERROR.value and says_nothing(Symptom(Flaw.SERVER_ERROR, *parts[1:])):
        parts.append((finding["fault"] or "").partition(": ")[0])
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def shared_findings(campaigns: list[Campaign]) -> list[Shared]:
    owners = {id(finding): campaign for campaign in campaigns for finding in campaign.tally.findings.values()}
    found: dict[str, Shared] = {}
    for finding in by_weight([f for campaign in campaigns for f in campaign.tally.findings.values()]):
        shared = found.setdefault(key := _key(finding), Shared(key, finding, []))
        if owners[id(finding)] not in shared.found_by:
            shared.found_by.append(owners[id(finding)])
    return list(found.values())


def as_html(campaigns: list[Campaign]) -> str:
    longest_s = max(1.0, *(campaign.summary["seconds"] for campaign in campaigns))
    most = max(1, *(campaign.summary["operations_2xx"] for campaign in campaigns))
    curves = []  # Points in a square of 100, from its top left.
    for campaign in campaigns:
        times = sorted(campaign.tally.first_success_s.values())
        points = [
            (0.0, 0),
            *zip(times, range(1, len(times) + 1), strict=True),
            (campaign.summary["seconds"], len(times)),
        ]
        curves.append(
            " ".join(f"{100 * at_s / longest_s:.2f},{100 - 100 * n / most:.2f}" for at_s, n in points)
        )
    return render_page(
        Path(__file__).with_name("templates"),
        "analysis.html.j2",
        campaigns=campaigns,
        columns=COLUMNS,
        findings=shared_findings(campaigns),
        operations=list(dict.fromkeys(key for c in campaigns for key in c.tally.settings["operations"])),
        curves=curves,
        longest_s=longest_s,
        most=most,
    )
