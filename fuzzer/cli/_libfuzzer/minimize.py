"""-minimize_crash=1 and -cleanse_crash=1. Both keep the input's own bug, where libFuzzer takes any crash."""

import contextlib
import dataclasses
import math
import time
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_named
from fuzzer.cli._libfuzzer.invocation import Invocation, name_of
from fuzzer.cli._libfuzzer.reports import report_on
from fuzzer.cli._output import notify
from fuzzer.findings.bugs import LEAK, Failure
from fuzzer.findings.build import Build, open_build
from fuzzer.findings.minimise import minimize_crash
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import ExitKind

_USUAL_LIMIT_S = 600
_BLANKS = (b" ", b"\xff")


def _failing_input(call: Invocation) -> tuple[Build, bytes, Failure]:
    if len(call.flags.paths) != 1:
        raise UsageError("-minimize_crash and -cleanse_crash take one input file")
    data = Path(call.flags.paths[0]).read_bytes()
    build = open_build(call.target(), call.timeout_s * 1000, harness=True)
    may_leak = build.can_find_leaks and build.target.wants_leaks is not False
    # A leak check is slow, so it is for an input that fails in no other way.
    for one in (build, *[dataclasses.replace(build, leaks=True)] * may_leak):
        if failures := one.failures(data):
            return one, data, failures[0]
    raise UsageError(f"the input {call.flags.paths[0]} did not crash")


def minimize(call: Invocation) -> int:
    flags, began = call.flags, time.monotonic()
    build, data, failure = _failing_input(call)
    notify(f"CRASH_MIN: minimizing crash input: '{flags.paths[0]}' ({len(data)} bytes)")
    limit_s = flags.max_total_time if flags.max_total_time > 0 else _USUAL_LIMIT_S
    least = minimize_crash(build, data, failure, limit_s - (time.monotonic() - began))
    path = flags.exact_artifact_path or f"{flags.artifact_prefix}minimized-from-{name_of(data)}"
    write_named(Path(path), least)
    seen = FindingKind.LEAK if failure.report.kind == LEAK else FindingKind.CRASH
    if report := report_on(call, [least], FindingKind.HANG if failure.ending is ExitKind.HUNG else seen):
        notify(report.text, keep="\n\t")
    notify(f"CRASH_MIN: failed to minimize beyond {path} ({len(least)} bytes), exiting")
    return 0


def cleanse(call: Invocation) -> int:
    """Blank out every byte that the bug does not need."""
    flags = call.flags
    if not flags.exact_artifact_path:
        raise UsageError("-cleanse_crash needs -exact_artifact_path")
    deadline = time.monotonic() + (flags.max_total_time if flags.max_total_time > 0 else math.inf)
    build, data, failure = _failing_input(call)
    spans = [(0, len(data))]
    while spans and time.monotonic() < deadline:
        start, end = spans.pop()
        blanked = (data[:start] + blank * (end - start) + data[end:] for blank in _BLANKS)
        with contextlib.suppress(StopIteration):
            data = next(one for one in blanked if one == data or build.shows(failure.key, one))
            continue
        spans += [((start + end) // 2, end), (start, (start + end) // 2)] * (end - start > 1)
    write_named(Path(flags.exact_artifact_path), data)
    notify(f"CLEANSE: written to {flags.exact_artifact_path}")
    return 0
