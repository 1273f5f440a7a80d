"""What a campaign returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fuzzer.coverage.wanted import LineOutcome
from fuzzer.engine.campaign.live_triage import Bug
from fuzzer.engine.messages import Checks, PluginTally, Progress
from fuzzer.findings.replayer import Fixed, State
from fuzzer.output.layout import FailOn, FindingKind


@dataclass(frozen=True)
class SavedFinding:
    file: Path
    reproduce: str  # a shell command
    grouped: bool  # whether it belongs to one of the result's bugs or exits
    state: State | None  # None if there was no time to replay it
    why: str = ""  # it could not be checked
    dismissed: bool = False  # its review blamed the model-written harness


def any_fails(findings: Mapping[FindingKind, list[SavedFinding]], on: FailOn) -> bool:
    return any(on.includes(one.file) and not one.dismissed for saved in findings.values() for one in saved)


@dataclass(frozen=True)
class Result:
    """Findings and the corpus include those of earlier runs in the same folder; the other figures do not."""

    stop_reason: str
    seconds: float
    executions: int
    coverage: Progress  # of the worker with the most edges
    corpus_size: int
    bugs: list[Bug]
    exits: list[Bug]
    fixed: list[Fixed]
    findings: dict[FindingKind, list[SavedFinding]]
    mutators: dict[str, PluginTally]
    checks: Checks | None  # None if the target never started
    warnings: list[str]  # why the campaign may have been unable to find bugs
    wanted_lines: list[LineOutcome]
    has_fuzzed: bool  # it got past its seeds
    suspects: list[Bug]  # of a model-written harness, and not blamed on the library
    written: tuple[str, ...] = ()  # the instances of model-written harnesses whose findings are included
    edges_in_all: int = 0  # with theirs

    def fails(self, on: FailOn) -> bool:
        return any_fails(self.findings, on)
