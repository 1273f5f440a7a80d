"""A triage as text, JSON and SARIF."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fuzzer.base.files import write_named
from fuzzer.base.text import counted
from fuzzer.base.version import __version__
from fuzzer.findings.bugs import Severity
from fuzzer.findings.build import short_path
from fuzzer.findings.frames import own_frames
from fuzzer.findings.groups import REPLAYS, Bug
from fuzzer.findings.reviews import is_dismissed
from fuzzer.findings.sanitizer import Frame
from fuzzer.findings.triage import Listed, Triage
from fuzzer.target.sources import Sources

_SHOWN_FRAMES, _SHOWN_RELATED_FRAMES, _SHOWN_FILES, _SHOWN_BYTES = 8, 3, 10, 60
SARIF_LEVELS = {Severity.HIGH: "error", Severity.MEDIUM: "error", Severity.LOW: "warning"}


def preview(data: bytes, limit: int = _SHOWN_BYTES) -> str:
    return repr(data[:limit])[1:] + "..." * (len(data) > limit)


def stack_lines(frames: tuple[Frame, ...], limit: int, folders: bool = True) -> list[str]:
    shorten = (lambda place: short_path(Path(place))) if folders else os.path.basename
    lines = [f"{frame.function}  {shorten(frame.place)}".strip() for frame in frames[:limit]]
    return lines + [f"and {len(frames) - limit} more"] * (len(frames) > limit)


def quote_source(bug: Bug, sources: Sources, context: int) -> str | None:
    culprit = bug.failure.culprit
    return sources.quote(culprit.file, culprit.line, context, context) if culprit else None


def remarks(bug: Bug) -> list[str]:
    """What else a reader should know of it."""
    known = {
        "came back: an earlier build had it fixed": bug.came_back,
        f"needs earlier inputs: {counted(bug.sequence_length, 'input')} in one process": bug.sequence,
        f"also seen as {', '.join(bug.other_kinds)}, by where the access lands": bug.other_kinds,
        "minimising ran out of time, so triage again to go on": bug.ran_out_of_time,
        str(bug.review): bug.review,
    }
    return [text for text, holds in known.items() if holds]


def listings(result: Triage) -> dict[str, list[Listed]]:
    """What is in no group, under a heading for each kind that there is."""
    kinds = {
        "Hangs": result.hangs,
        "Out of memory": result.ooms,
        "Cannot be checked": result.unchecked,
        f"Did not reproduce in {REPLAYS} fresh runs": result.not_reproduced,
    }
    return {heading: entries for heading, entries in kinds.items() if entries}


def _bug_lines(bug: Bug, sources: Sources) -> Iterator[str]:
    failure, report = bug.failure, bug.failure.report
    flaky = f", flaky: {bug.repeats} of {REPLAYS} runs" if bug.flaky else ""
    inputs = counted(len(bug.inputs), "input")
    yield f"[{failure.severity.value}] {failure.title}  (bug {failure.key}, {inputs}{flaky})"
    yield f"  {report.message[:300]}"
    yield from (f"  {line.expandtabs(4)}" for line in (quote_source(bug, sources, 1) or "").splitlines())
    yield from (f"    {line}" for line in stack_lines(failure.frames, _SHOWN_FRAMES))
    for stack in report.related:
        if frames := own_frames(stack.frames):
            yield f"  {stack.title[:200]}:"
            yield from (f"    {line}" for line in stack_lines(frames, _SHOWN_RELATED_FRAMES))
    yield from (f"  {remark}" for remark in remarks(bug))
    yield f"  input, {counted(len(bug.data), 'byte')}: {preview(bug.data)}"
    yield f"  reproduce: {bug.reproduce}"


def as_lines(result: Triage, sources: Sources) -> Iterator[str]:
    """The caller makes them printable."""
    for bug in (*result.bugs, *result.exits):
        yield from _bug_lines(bug, sources)
        yield ""
    if result.suspects:
        yield f"Not counted as bugs: {len(result.suspects):,}"
    for bug in result.suspects:
        yield from _bug_lines(bug, sources)
        yield ""
    if result.fixed:
        yield f"Fixed, since the target was rebuilt: {len(result.fixed):,}"
        yield from (f"  {fixed}" for fixed in result.fixed)
        yield ""
    for heading, entries in listings(result).items():
        yield f"{heading}: {len(entries):,}"
        yield from (f"  {entry}" for entry in entries[:_SHOWN_FILES])
        if len(entries) > _SHOWN_FILES:
            yield f"  and {len(entries) - _SHOWN_FILES:,} more, which --json lists"
        yield ""
    counts = {
        "fixed": len(result.fixed),
        "not checked": len(result.unchecked),
        "not reproduced": len(result.not_reproduced),
    }
    others = f", {counted(len(result.exits), 'exit')}" * bool(result.exits)
    others += f", {counted(len(result.suspects), 'suspect')}" * bool(result.suspects)
    others += "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    yield (
        f"{counted(len(result.bugs), 'bug')}, {counted(len(result.hangs), 'hang')}, "
        f"{len(result.ooms):,} out of memory{others}; {counted(result.replayed, 'input')} replayed; "
        f"leaks {'checked' if result.leaks_checked else 'not checked'}."
    )


def _frame_record(frame: Frame) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(frame).items() if name != "discriminator"}


def _bug_record(bug: Bug) -> dict[str, Any]:
    failure, report = bug.failure, bug.failure.report
    return {
        "id": failure.key,
        "title": failure.title,
        "kind": report.kind,
        "access": failure.access or None,
        "severity": failure.severity.value,
        "flaky": bug.flaky,
        "tool": report.tool or None,
        "message": report.message,
        "location": _frame_record(failure.culprit) if failure.culprit else None,
        "stack": list(map(_frame_record, report.frames)),
        "related": [
            {"title": one.title, "frames": list(map(_frame_record, one.frames))} for one in report.related
        ],
        "build": bug.program,
        "smallest": bug.smallest,
        "size": len(bug.data),
        "inputs": bug.inputs,
        "reproduce": bug.reproduce,
        "sequence": bug.sequence,
        "came_back": bug.came_back,
        "minimising_ran_out_of_time": bug.ran_out_of_time,
        "review": bug.review and dataclasses.asdict(bug.review),
    }


def as_json(result: Triage) -> dict[str, Any]:
    listed = {"hangs": result.hangs, "ooms": result.ooms, "not_reproduced": result.not_reproduced}
    return {
        "format": 1,
        "replayed": result.replayed,
        "leaks_checked": result.leaks_checked,
        "bugs": [_bug_record(bug) for bug in result.bugs],
        **{
            name: [{"file": e.file, "reproduce": e.reproduce} for e in entries]
            for name, entries in listed.items()
        },
        "exits": [_bug_record(bug) for bug in result.exits],
        "suspects": [_bug_record(bug) for bug in result.suspects],
        "fixed": list(map(dataclasses.asdict, result.fixed)),
        "unchecked": list(map(dataclasses.asdict, result.unchecked)),
    }


def sarif_artifact(file: str) -> dict[str, Any]:
    """Code scanning matches paths that are relative to the repository, where CI runs us."""
    path = short_path(Path(file))
    return {"artifactLocation": {"uri": "file://" * os.path.isabs(path) + quote(os.fsencode(path))}}


def _location(frame: Frame) -> dict[str, Any]:
    location: dict[str, Any] = {"logicalLocations": [{"name": frame.function or frame.place}]}
    if frame.file:
        region = {"startLine": frame.line} | ({"startColumn": frame.column} if frame.column else {})
        location["physicalLocation"] = sarif_artifact(frame.file) | ({"region": region} if frame.line else {})
    return location


def sarif_message(text: str) -> dict[str, str]:
    # In SARIF's plain text, square brackets make links and braces make placeholders.
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return {"text": text.encode(errors="backslashreplace").decode().translate(str.maketrans(escapes))}


def _sarif_result(bug: Bug) -> dict[str, Any]:
    failure, report = bug.failure, bug.failure.report
    stacks = [(failure.title, failure.frames), *((s.title, own_frames(s.frames)) for s in report.related)]
    located = [_location(frame) for frame in (failure.culprit, *failure.frames) if frame and frame.file]
    label = f"\nIt is {bug.review}" * bool(bug.review)
    return {
        "ruleId": report.kind,
        "level": SARIF_LEVELS[failure.severity],
        "message": sarif_message(f"{failure.title}: {report.message}{label}\nTo reproduce: {bug.reproduce}"),
        "locations": located[:1] or [{"physicalLocation": sarif_artifact(bug.smallest)}],
        "stacks": [
            {"message": sarif_message(title), "frames": [{"location": _location(frame)} for frame in frames]}
            for title, frames in stacks
            if frames
        ],
        "partialFingerprints": {"frontierFuzzerBug/v1": failure.key},
        "properties": {"severity": failure.severity.value, "flaky": bug.flaky, "reproduce": bug.reproduce},
    }


def sarif_results(result: Triage) -> list[dict[str, Any]]:
    unreviewed = [bug for bug in result.suspects if not is_dismissed(bug.review)]
    results = [_sarif_result(bug) for bug in (*result.bugs, *result.exits, *unreviewed)]
    for kind, entries in (("hang", result.hangs), ("out-of-memory", result.ooms)):
        results += [
            {
                "ruleId": kind,
                "level": SARIF_LEVELS[Severity.LOW],
                "message": sarif_message(f"{kind}\nTo reproduce: {entry.reproduce}"),
                "locations": [{"physicalLocation": sarif_artifact(entry.file)}],
            }
            for entry in entries
        ]
    return results


def write_sarif(path: Path, results: list[dict[str, Any]]) -> None:
    rules = [
        {"id": kind, "shortDescription": {"text": kind.replace("-", " ")}}
        for kind in sorted({entry["ruleId"] for entry in results})
    ]
    driver = {"name": "frontier-fuzzer", "version": __version__, "rules": rules}
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }
    write_named(path, json.dumps(log, indent=2) + "\n")
