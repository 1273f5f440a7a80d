"""The coverage of all of a campaign's harnesses, merged by source line."""

import functools
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.text import Notify, counted
from fuzzer.coverage.paths import line_place, stuck_calls
from fuzzer.coverage.replay import Cause, HarnessCoverage, Reason, replay_harness
from fuzzer.output.frontier_file import read_closest_inputs
from fuzzer.output.layout import by_target, read_setup, saved_inputs
from fuzzer.target.coverage import LineCount
from fuzzer.target.sources import is_system_file

_NO_CALLER = Cause(Reason.NO_CALLER)


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    line: int  # where it begins


@dataclass(slots=True)
class Line:
    function: Function
    covered: bool = False
    unstable: bool = False
    # If it is not covered: the cause that is easiest to overcome, and the harness that has it.
    cause: Cause = _NO_CALLER
    harness: str = ""
    rank: tuple[int, float] = (len(Reason), 0)


@dataclass
class SourceFile:
    lines: dict[int, Line] = field(default_factory=dict)
    sides: dict[tuple[int, int, str], bool] = field(default_factory=dict)  # taken, by line, column and label

    @property
    def covered(self) -> int:
        return sum(line.covered for line in self.lines.values())

    def functions(self) -> dict[Function, LineCount]:
        totals = Counter(line.function for line in self.lines.values())
        covered = Counter(line.function for line in self.lines.values() if line.covered)
        return {one: LineCount(covered[one], totals[one]) for one in sorted(totals, key=lambda one: one.line)}

    def marks(self) -> dict[int, LineCount]:
        """For each line: whether it ran, together with how many of its branches' sides were taken."""
        taken = Counter(line for (line, _, _), is_taken in self.sides.items() if is_taken)
        sides = Counter(line for line, _, _ in self.sides)
        return {n: LineCount(line.covered * (1 + taken[n]), 1 + sides[n]) for n, line in self.lines.items()}


@dataclass(frozen=True)
class Gap:
    """Uncovered lines with one cause. Those that nothing calls are grouped by file."""

    cause: Cause
    file: str  # of the branch, or of those lines
    harness: str
    lines: int
    functions: list[str]  # the one with most of the lines first


@dataclass
class Coverage:
    files: dict[str, SourceFile] = field(default_factory=dict)
    harnesses: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # harnesses that could not be replayed, and why

    @property
    def lines(self) -> LineCount:
        files = self.files.values()
        return LineCount(sum(file.covered for file in files), sum(len(file.lines) for file in files))

    @property
    def sides(self) -> LineCount:
        files = self.files.values()
        return LineCount(
            sum(sum(file.sides.values()) for file in files), sum(len(file.sides) for file in files)
        )

    def add(self, name: str, found: HarnessCoverage) -> None:
        graph, order = found.graph, list(Reason)
        self.harnesses.append(name)

        @functools.cache
        def file_at(offset: int) -> SourceFile | None:
            path = os.path.normpath(graph.text(offset))
            return None if is_system_file(path) else self.files.setdefault(path, SourceFile())

        @functools.cache
        def function_at(offset: int) -> Function:
            function, _, line = graph.text(offset).rpartition(":")
            return Function(function, int(line) if line.isdecimal() else 0)

        covered, unstable = found.covered.tolist(), found.unstable.tolist()
        nearest, lengths = found.nearest.tolist(), found.lengths.tolist()
        unexplained = Cause(Reason.NO_GRAPH) if graph.graphless_paths else None
        stuck_at = stuck_calls(graph, found.covered).tolist()
        for (edge, offset, number, function, _), stuck in zip(graph.lines.tolist(), stuck_at, strict=True):
            if number and (file := file_at(offset)):
                line = file.lines.setdefault(number, Line(function_at(function)))
                line.covered |= bool(covered[edge]) and stuck < 0
                line.unstable |= bool(unstable[edge])
                cause = (
                    Cause(Reason.BRANCH, line_place(graph, stuck))
                    if stuck >= 0
                    else found.causes.get(nearest[edge], unexplained)
                )
                if cause and (rank := (order.index(cause.reason), lengths[edge])) < line.rank:
                    line.cause, line.harness, line.rank = cause, name, rank
        branches = graph.branches[["file", "line", "column"]].tolist()
        for side, (branch, edge) in enumerate(graph.sides[["branch", "edge"]].tolist()):
            offset, number, column = branches[branch]
            if (file := file_at(offset)) and number in file.lines:
                key = (number, column, graph.side_label(side))
                file.sides[key] = file.sides.get(key, False) or bool(covered[edge])
                file.lines[number].unstable |= bool(unstable[edge])

    def gaps(self) -> list[Gap]:
        """The largest first. The cases of one switch count as one cause."""
        groups: dict[tuple[Reason, object], list[tuple[str, Line]]] = defaultdict(list)
        for path, file in self.files.items():
            for line in file.lines.values():
                if not line.covered:
                    groups[line.cause.reason, line.cause.place or path].append((path, line))
        gaps = []
        for members in groups.values():
            cause, harness = Counter((line.cause, line.harness) for _, line in members).most_common(1)[0][0]
            functions = [name for name, _ in Counter(line.function.name for _, line in members).most_common()]
            path = cause.place.file if cause.place else members[0][0]
            gaps.append(Gap(cause, path, harness, len(members), functions))
        return sorted(gaps, key=lambda gap: (-gap.lines, gap.file))

    def unstable_lines(self) -> list[tuple[str, int]]:
        return [
            (path, number)
            for path, file in self.files.items()
            for number, line in sorted(file.lines.items())
            if line.unstable
        ]


def measure(out: Path, notify: Notify) -> Coverage:
    """Replays every queue. A harness that no longer runs is left out; it is an error if all are."""
    coverage, groups = Coverage(), by_target(out)
    for members in groups:
        name, setup = members[0].name, read_setup(members[0])
        queue = [path for instance in members for path in saved_inputs(instance / "queue")]
        notify(f"replaying {counted(len(queue), 'input')} on {setup.target.argv[0]}")
        try:
            found = replay_harness(setup, queue, read_closest_inputs(members[0]))
        except RunError as error:
            if len(coverage.left_out) == len(groups) - 1:
                raise
            coverage.left_out[name] = str(error)
            continue
        if found.failed:
            notify(f"{name}: {counted(found.failed, 'input')} did not run to the end, and count up to there")
        coverage.add(name, found)
    coverage.files = {path: file for path, file in sorted(coverage.files.items()) if file.lines}
    return coverage
