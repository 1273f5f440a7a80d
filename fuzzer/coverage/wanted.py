"""A line that a campaign should reach, and what became of it."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class WantedLine:
    file: str  # as the user named it, less a diff's a/ or b/
    line: int
    text: str | None = None  # what a diff says that the line holds


class Reach(enum.StrEnum):
    """From best to worst."""

    REACHED = "reached"
    BLOCKED = "blocked"  # by a branch
    NO_GRAPH = "no-graph"  # it was not seen to run, and without a control-flow graph no more can be told
    NO_CALLER = "no-caller"
    NO_CODE = "no-code"  # a comment, a declaration, or a line that the optimiser removed
    DIFFERS = "differs"  # the target's source is not what the diff leads to
    NOT_BUILT = "not-built"  # its file is not in the target


@dataclass(frozen=True)
class LineOutcome:
    file: str
    line: int
    state: Reach
    blocked_at: str | None = None  # the branch's file and line
    branch: str | None = None  # the id of its untaken side


def best_outcomes(outcomes: Iterable[LineOutcome]) -> list[LineOutcome]:
    """For each line, the best outcome that any harness had."""
    best: dict[tuple[str, int], LineOutcome] = {}
    for one in sorted(outcomes, key=lambda one: list(Reach).index(one.state)):
        best.setdefault((one.file, one.line), one)
    return [best[place] for place in sorted(best)]
