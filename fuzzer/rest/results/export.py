"""Findings as `fuzzer triage` exports crashes: a folder for each, ready to send, and SARIF."""

from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text, write_atomic
from fuzzer.base.text import counted
from fuzzer.findings.bugs import Severity
from fuzzer.findings.export import as_plain_text, code_block
from fuzzer.findings.formats import SARIF_LEVELS, sarif_artifact, sarif_message
from fuzzer.rest.results.analysis import Shared
from fuzzer.rest.results.checks import Flaw
from fuzzer.rest.results.log import Record
from fuzzer.rest.results.script import auth_variable
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import is_url

_SEVERITIES = {Flaw.SERVER_DOWN: Severity.HIGH, Flaw.SCHEMA_VIOLATION: Severity.LOW}
_SHOWN_CHARACTERS = 2000  # Of one request. sequence.json has it all.


def _flaw(finding: Shared) -> Flaw:
    try:
        return Flaw(finding.record["flaw"])
    except ValueError:
        raise UsageError(
            f"{finding.found_by[0].folder}: a kind of finding that this version lacks; upgrade"
        ) from None


def _kind(finding: Shared) -> str:
    return _flaw(finding).value.replace(" ", "-")


def _severity(finding: Shared) -> Severity:
    return _SEVERITIES.get(_flaw(finding), Severity.MEDIUM)


def _title(finding: Shared) -> str:
    return "{flaw} in {where}: {what}".format_map(finding.record)


def _script(finding: Shared) -> Path:
    """By its name alone, so that an edited log cannot put another file in an export."""
    return finding.found_by[0].folder / "findings" / Path(finding.record["script"]).name


def _request(step: Record) -> str:
    lines = [f"{step['method']} {step.get('base_path', '')}{step['path']}"]
    lines += [f"{name}: {value}" for name, value in step["headers"].items()]
    lines += [] if step["body"] is None else ["", step["body"].replace("\r\n", "\n")]
    return "\n".join(lines)[:_SHOWN_CHARACTERS]


def _report(finding: Shared, stored: Record) -> str:
    record, settings = finding.record, finding.found_by[0].tally.settings
    variables = [f"{auth_variable(name)}=..." for name in settings["auth_headers"]]
    state = ": ".join(filter(None, (record["state"], record.get("set_up_failure"))))
    facts = {"API": settings["title"], **{name: settings[name] for name in ("target", "spec", "seed")}}
    parts = [
        f"# {as_plain_text(_title(finding))}",
        as_plain_text(
            f"ID: {finding.key}."
            + f" The fault in the last request: {record['fault']}." * bool(record["fault"])
        ),
        f"Severity, guessed from the kind: {_severity(finding).value}.",
        "## To reproduce",
        code_block(" ".join(["[REPLAY_TARGET=URL]", *variables, "./reproduce.sh"])),
        "It needs curl and jq, and exits 1 while the last request gets the same status.",
        as_plain_text(f"It sends {counted(len(stored['steps']), 'request')} ({state})."),
        "## Requests",
    ]
    for number, step in enumerate(stored["steps"], start=1):
        parts += [
            as_plain_text(f"Step {number} got {step['status'] or 'no reply'}:"),
            code_block(_request(step)),
        ]
    parts += ["## Last reply", code_block(stored["reply"])]
    parts += ["## Campaign", code_block("\n".join(f"{name + ':':8}{value}" for name, value in facts.items()))]
    return "\n\n".join(parts) + "\n"


def export(finding: Shared, folder: Path) -> Path:
    """Writes `folder`/KIND-ID, and leaves other files there alone."""
    script = read_text(_script(finding))
    sequence = read_text(source := _script(finding).with_suffix(".json"))
    try:
        report = _report(finding, trees.parse_json(sequence))
    except (KeyError, TypeError, AttributeError):
        raise UsageError(f"{source}: not a finding of `fuzzer rest run`; restore it") from None
    own = folder / f"{_kind(finding)}-{finding.key}"
    own.mkdir(parents=True, exist_ok=True)
    for name, text in (("report.md", report), ("sequence.json", sequence), ("reproduce.sh", script)):
        write_atomic(own / name, text)
    (own / "reproduce.sh").chmod(0o755)
    return own


def sarif_result(finding: Shared) -> dict[str, Any]:
    spec, script = finding.found_by[0].tally.settings["spec"], str(_script(finding))
    location = {
        "physicalLocation": sarif_artifact(script if is_url(spec) else spec),
        "logicalLocations": [{"name": finding.record["where"]}],
    }
    return {
        "ruleId": _kind(finding),
        "level": SARIF_LEVELS[_severity(finding)],
        "message": sarif_message(f"{_title(finding)}\nTo reproduce: {script}"),
        "locations": [location],
        "partialFingerprints": {"frontierFuzzerBug/v1": finding.key},
        "properties": {
            "severity": _severity(finding).value,
            "reproduce": script,
            **{name: finding.record[name] for name in ("state", "sequence")},
        },
    }
