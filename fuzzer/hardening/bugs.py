"""Defects as the shared findings layer's bugs, for its JSON, its SARIF and its folders."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzzer.findings.bugs import Failure, Severity
from fuzzer.findings.build import Build, short_path
from fuzzer.findings.groups import REPLAYS, Bug
from fuzzer.findings.sanitizer import Frame, Report
from fuzzer.findings.triage import Triage
from fuzzer.hardening import c_source
from fuzzer.hardening.state import Finding
from fuzzer.target.command import ExitKind, Target


@dataclass(frozen=True)
class _Defect(Failure):
    """It has no stack to be known by: one invariant on one toolchain is one bug."""

    finding: Finding

    @property
    def key(self) -> str:
        return self.finding.key

    @property
    def title(self) -> str:
        return f"{self.finding.invariant} on {self.finding.toolchain}"

    @property
    def severity(self) -> Severity:
        return Severity.MEDIUM  # It does harm only together with a bug in a program.


def export_name(finding: Finding) -> str:
    """KIND-ID, as `fuzzer triage --export` names a bug's folder."""
    return f"{finding.kind}-{finding.key}"


def as_bug(finding: Finding, file: Path, reproduce: str) -> Bug:
    """`file` holds the finding's source, and `reproduce` is a command that shows the defect."""
    name = re.sub(r"\..*", "", finding.function)
    starts = [found.start for found in c_source.definitions(finding.source) if found.name == name]
    line = 1 + finding.source.count("\n", 0, starts[0]) if starts else 0
    place = Frame(finding.function, str(file.absolute()), line)
    report = Report("hardening", finding.kind, finding.evidence.partition("\n")[0], (place,))
    return Bug(
        failure=_Defect(ExitKind.EXITED, report, finding),
        build=Build(Target((finding.toolchain,)), timeout_ms=0),
        inputs=(short_path(file),),
        smallest=short_path(file),
        data=finding.source.encode(errors="surrogateescape"),
        reproduce=reproduce,
        repeats=REPLAYS,
    )


def as_triage(bugs: Iterable[Bug]) -> Triage:
    listed = list(bugs)
    return Triage(bugs=listed, exits=[], replayed=len(listed))
