"""The flags that name lines to reach, and the part of a summary that says what became of them."""

import argparse
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.text import counted
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify
from fuzzer.coverage.wanted import LineOutcome, Reach, WantedLine

_LISTED = 30
_EXPLANATIONS = {
    Reach.REACHED: "reached",
    Reach.NO_GRAPH: "not seen to run; without a control-flow graph, only a block's first line can be",
    Reach.NO_CALLER: "not reached: no harness can call it",
    Reach.NO_CODE: "has no code in this build",
    Reach.DIFFERS: "not checked: the target was built from other source than the diff leads to",
    Reach.NOT_BUILT: "not checked: this file has no instrumented code in the target",
}


def add_line_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser.add_argument_group("lines to reach"))
    add("--diff FILE", "steer towards the lines that this unified diff changes", Path)
    add("--reach FILE:LINE...", "steer towards this line")


def wanted_lines(args: argparse.Namespace) -> tuple[WantedLine, ...]:
    if not args.diff and not args.reach:
        return ()
    from fuzzer.coverage.patch import parse_place, read_diff

    changed = read_diff(args.diff) if args.diff else []
    if args.diff and not changed:
        notify(f"{args.diff}: changes no line of C, C++ or Rust, so it does not steer the campaign")
    return tuple(dict.fromkeys((*changed, *map(parse_place, args.reach))))


def _ranges(numbers: Sequence[int]) -> str:
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    return ",".join(str(run[0]) + f"-{run[-1]}" * (len(run) > 1) for run in runs)


def outcome_lines(outcomes: Sequence[LineOutcome]) -> list[str]:
    if not outcomes:
        return []
    groups: dict[tuple[Reach, str, str | None], list[int]] = {}
    # What needs attention comes first.
    for one in sorted(outcomes, key=lambda one: (one.state is Reach.NO_CODE, one.state is Reach.REACHED)):
        groups.setdefault((one.state, one.file, one.blocked_at), []).append(one.line)
    lines = [
        f"  {file}:{_ranges(sorted(numbers))}: "
        + (f"not reached: blocked at {os.path.basename(place)}" if place else _EXPLANATIONS[state])
        for (state, file, place), numbers in groups.items()
    ]
    reached = sum(one.state is Reach.REACHED for one in outcomes)
    total = sum(one.state is not Reach.NO_CODE for one in outcomes)
    more = ["  and more, which --json lists"] * (len(lines) > _LISTED)
    return [f"Reached {reached:,} of {counted(total, 'wanted line')}:", *lines[:_LISTED], *more]
