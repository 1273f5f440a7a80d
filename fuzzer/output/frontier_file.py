"""The frontier as a campaign last saw it: OUT/NAME/frontier.json."""

import base64
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.records import read_record, write_record
from fuzzer.output.layout import REWRITE, by_target

_FILE = "frontier.json"


@dataclass(frozen=True)
class _Side:
    id: str
    file: str
    line: int
    column: int
    function: str
    wanted: str  # how the operands must relate, a switch's case, or true or false
    leads_to: str  # file:line where the side begins
    left: str | None  # the operands when they were closest; None if no traced comparison decides it
    right: str | None
    distance: int | float | None
    behind: int  # uncovered instructions behind it
    share: float  # the same, with code that several sides lead to divided among them
    stalled_s: float
    hard: bool
    copies: tuple[int, ...]  # inlining copies a side, and the copies share its id: which of them are untaken


_PUBLIC = [field.name for field in dataclasses.fields(_Side) if field.name != "copies"]


@dataclass(frozen=True)
class Blocker(_Side):
    """One untaken side of a branch that has been reached."""

    input: bytes  # the one with the smallest branch distance

    @property
    def branch(self) -> tuple[str, int, int]:
        return self.file, self.line, self.column

    def public(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _PUBLIC}


@dataclass(frozen=True)
class _Row(_Side):
    input: int  # an index into `inputs`, since many sides share one input


@dataclass
class _File:
    branches: list[_Row]
    inputs: list[str]
    without_graph: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.decoded = inputs = [base64.b64decode(text) for text in self.inputs]
        if not all(0 <= row.input < len(inputs) for row in self.branches):
            raise ValueError("a branch has no input")
        self.blockers = [Blocker(**{**vars(row), "input": inputs[row.input]}) for row in self.branches]


def write_branches(
    instance: Path,
    blockers: list[Blocker],
    more_inputs: Sequence[bytes] = (),
    without_graph: Sequence[str] = (),
) -> None:
    numbers: dict[bytes, int] = {}
    rows = [
        vars(blocker) | {"input": numbers.setdefault(blocker.input, len(numbers))} for blocker in blockers
    ]
    inputs = [base64.b64encode(data).decode() for data in numbers | dict.fromkeys(more_inputs)]
    write_record(
        instance / _FILE, {"branches": rows, "inputs": inputs, "without_graph": without_graph}, indent=None
    )


def read_closest_inputs(instance: Path) -> list[bytes]:
    """For resuming, which does without them if the file is missing or damaged."""
    try:
        return read_record(instance / _FILE, _File, REWRITE).decoded
    except (UsageError, OSError):
        return []


def no_graph_note(paths: Sequence[str]) -> str:
    """For modules with SanitizerCoverage's instrumentation. Empty if there are none."""
    names = ", ".join(dict.fromkeys(map(os.path.basename, paths)))
    return names and (
        f"{names}: code from gcc, rustc or a plain clang has no control-flow graph, so its branches are not "
        "on the frontier, and no agent is asked about them"
    )


def missing_graphs(out: Path) -> str:
    """That note for a campaign, once it has written its frontier."""
    paths = (group[0] / _FILE for group in by_target(out))
    files = [read_record(path, _File, REWRITE) for path in paths if path.exists()]
    return no_graph_note([module for file in files for module in file.without_graph])


def read_branches(out: Path) -> list[Blocker]:
    """Ranked: the most uncovered code first. In a project, another harness may have taken a side."""
    paths = [group[0] / _FILE for group in by_target(out)]
    if not (files := [read_record(path, _File, REWRITE) for path in paths if path.exists()]):
        raise UsageError(
            f"{paths[0]}: not written yet; a campaign writes it a few seconds after its seeds have run, "
            "and a strategy loop has none"
        )
    ranked: dict[str, Blocker] = {}
    for blocker in sorted((one for file in files for one in file.blockers), key=lambda one: -one.share):
        ranked.setdefault(blocker.id, blocker)
    return list(ranked.values())
