"""What a project returns."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.coverage.wanted import LineOutcome, Reach, best_outcomes
from fuzzer.engine.campaign.live_triage import Bug
from fuzzer.engine.campaign.result import Result, SavedFinding, any_fails
from fuzzer.engine.campaign.supervisor import NO_WANTED_LINE
from fuzzer.findings.groups import group
from fuzzer.findings.history import read_history
from fuzzer.findings.replayer import Fixed, fixed_bugs
from fuzzer.findings.reviews import is_dismissed, is_suspect, read_review
from fuzzer.output.layout import FailOn, FindingKind, kind_of, saved_findings
from fuzzer.project.member import Member
from fuzzer.target.command import ExitKind


def _grouped(members: Sequence[Member], exits: bool) -> list[Bug]:
    """A bug that several harnesses reach is one bug."""
    verdicts = [
        verdict for one in members if one.campaign for verdict in one.campaign.triage.verdicts.values()
    ]
    groups = group(sighting for verdict in verdicts for sighting in verdict.sightings)
    return [Bug.of(one) for one in groups if (one[0].failure.ending is ExitKind.EXITED) == exits]


def bugs_of(members: Sequence[Member]) -> list[Bug]:
    return [bug for bug in _grouped(members, False) if not is_suspect(bug.review)]


def suspects_of(members: Sequence[Member]) -> list[Bug]:
    return [bug for bug in _grouped(members, False) if is_suspect(bug.review)]


def exits_of(members: Sequence[Member]) -> list[Bug]:
    return _grouped(members, True)


def with_unchecked(results: Mapping[str, Result], out: Path) -> dict[FindingKind, list[SavedFinding]]:
    """All their findings, and those that their model-written harnesses saved earlier and did not run now."""
    findings = {kind: [one for own in results.values() for one in own.findings[kind]] for kind in FindingKind}
    command = shlex.join(["fuzzer", "triage", str(out)])
    for instance in sorted(out.glob("*.written-*")):
        if instance.name in results or instance.name.rpartition(".written-")[0] not in results:
            continue
        for path in (path for kind in FindingKind for path in saved_findings(instance, kind)):
            history = read_history(path)
            written = history and history.targets[-1].written
            if history and (
                history.fixed or (written and is_dismissed(read_review(written.folder, history.bug)))
            ):
                continue
            findings[kind_of(path)].append(
                SavedFinding(path, command, False, None, f"{instance.name} did not run")
            )
    return findings


@dataclass(frozen=True)
class ProjectResult:
    stop_reason: str
    seconds: float
    edges: int  # an edge that several harnesses share counts once
    harnesses: dict[str, Result]
    fuzzed_s: dict[str, float]
    left_out: dict[str, str]  # why each could not start or go on
    bugs: list[Bug]
    exits: list[Bug]
    fixed: list[Fixed]
    findings: dict[FindingKind, list[SavedFinding]]
    warnings: list[str]
    wanted_lines: list[LineOutcome]
    suspects: list[Bug]
    all_fuzzed: bool  # each of the user's own harnesses got past its seeds

    @classmethod
    def of(
        cls, members: Sequence[Member], out: Path, stop_reason: str, seconds: float, edges: int
    ) -> "ProjectResult":
        results = {member.name: member.result for member in members if member.result}
        left_out = {
            one.name: one.problem or "the project ended before its first turn"
            for one in members
            if not one.result and (one.problem or not one.is_written)
        }
        lines = best_outcomes(line for result in results.values() for line in result.wanted_lines)
        warnings = [f"{name} was left out: {problem}" for name, problem in left_out.items()]
        counted = [
            (one.name, one.result)
            for one in members
            if one.result and (one.result.has_fuzzed or not one.is_written)
        ]
        warnings += [f"{name}: {text}" for name, result in counted for text in result.warnings]
        if lines and not any(line.state in (Reach.REACHED, Reach.BLOCKED) for line in lines):
            warnings.append(NO_WANTED_LINE)
        triages = [member.campaign.triage for member in members if member.campaign]
        return cls(
            stop_reason,
            seconds,
            edges,
            results,
            {member.name: member.fuzzed_s for member in members},
            left_out,
            bugs_of(members),
            exits_of(members),
            fixed_bugs(verdict for triage in triages for verdict in triage.verdicts.values()),
            with_unchecked(results, out),
            warnings,
            lines,
            suspects_of(members),
            all(one.is_written or (one.result and one.result.has_fuzzed) for one in members),
        )

    def fails(self, on: FailOn) -> bool:
        """A harness that was not fuzzed counts as a finding, since nothing shows that it has none."""
        return (on.findings and not self.all_fuzzed) or any_fails(self.findings, on)
