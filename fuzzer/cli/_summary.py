"""The closing summary of a campaign."""

import dataclasses
import json
import shlex

from fuzzer.cli._view import agent_lines, duration
from fuzzer.engine.campaign import Campaign
from fuzzer.engine.messages import Fault
from fuzzer.text import printable

_LISTED = 10
_HEADINGS = {
    Fault.CRASH: "crashes",
    Fault.HANG: "hangs",
    Fault.OUT_OF_MEMORY: "inputs that run out of memory",
    Fault.UNCONFIRMED: "crashes that a fresh process did not repeat",
}


def print_summary(campaign: Campaign, as_json: bool) -> int:
    """Returns the number of confirmed findings in the folder."""
    stats, lead, setup = campaign.stats, campaign.stats.lead, campaign.setup
    findings = {
        fault: [
            {"file": str(path), "reproduce": setup.target.reproduce(str(path), setup.harness)}
            for path in shelf.paths
        ]
        for fault, shelf in campaign.output.findings.items()
    }
    corpus, speed = len(campaign.output.queue.paths), stats.executions / stats.seconds
    if as_json:
        summary = {
            "stopped": campaign.stop_reason,
            "seconds": round(stats.seconds, 2),
            "executions": stats.executions,
            "edges": lead.edges,
            "total_edges": lead.total_edges,
            "frontier": lead.frontier,
            "corpus": corpus,
            "stability": lead.stability,
            "bugs": stats.bugs,
            **{fault.value: found for fault, found in findings.items()},
            "mutators": {name: dataclasses.asdict(tally) for name, tally in stats.plugins().items()},
            "requests": [dataclasses.asdict(r) for r in campaign.consultant.ledger.all()]
            if campaign.consultant
            else [],
        }
        print(json.dumps(summary, indent=2))
    else:
        lines = [
            f"Done after {duration(stats.seconds)}: {campaign.stop_reason}.",
            f"{stats.executions:,} runs at {speed:,.0f}/s; {lead.edges:,} of {lead.total_edges:,} edges; "
            f"{corpus:,} inputs; stability {lead.stability:.1%}",
            *agent_lines(campaign),
        ]
        for fault, found in findings.items():
            lines += [f"{_HEADINGS[fault]}: {len(found)}; to reproduce:"] if found else []
            lines += [f"  {finding['reproduce']}" for finding in found[:_LISTED]]
            lines += [f"  and likewise for the rest of {campaign.output.folder / fault.value}"] * (
                len(found) > _LISTED
            )
        out = shlex.quote(str(campaign.settings.out))
        lines += [] if any(findings.values()) else ["No crashes or hangs."]
        lines.append(f"Next: `fuzzer branches {out}` shows what blocks progress, and -i - resumes.")
        print("\n".join(map(printable, lines)))
    return sum(len(found) for fault, found in findings.items() if fault is not Fault.UNCONFIRMED)
