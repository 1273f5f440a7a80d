"""Generates programs for the whole catalogue, and confirms every defect verdict without the checkers.

    python benchmarks/hardening/false_alarms.py OUT [-n 1000] [--toolchains-each 2] [--seconds S]

OUT/cells.jsonl grows by a line a program, so the run can be stopped and taken up again.
"""

import argparse
import collections
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from independent import confirm

from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import catalogue, generator, toolchains
from fuzzer.hardening.cell import evaluate, route
from fuzzer.hardening.loop import cell_for

CONTROLLED = ("canary.before-return", "ibt.after-setjmp")
CONTROL_STRIDE = 17


def test_program(number: int, each: int, sandbox: Sandbox) -> list[dict[str, object]]:
    invariants = catalogue.select([])
    aim = invariants[number % len(invariants)]
    rng = Random(number)
    program = generator.generate(rng, aim.id)
    related = (aim.id, *(other.id for other in catalogue.select([aim.mechanism]) if other is not aim))
    cells = [cell_for(program, chain, related, sandbox) for chain in toolchains.select([])]
    cells = [c for c in cells if aim.id not in route(c, toolchains.identify(c.toolchain, sandbox).isa)]
    rows = []
    for cell in rng.sample(cells, min(each, len(cells))):
        verdicts = evaluate(cell, sandbox).verdicts
        rows.append(
            {
                "toolchain": cell.toolchain.name,
                "flags": cell.flags,
                "source": cell.source,
                "labels": {name: verdict.label for name, verdict in verdicts.items()},
                "evidence": {n: v.evidence for n, v in verdicts.items() if v.label in ("defect", "error")},
            }
        )
    return rows


def claims(programs: list[list[dict[str, Any]]]) -> list[tuple[int, str, str, dict[str, Any]]]:
    """Every defect verdict; and as controls, some passes, which the independent methods must not confirm."""
    found = [
        (number, name, label, cell)
        for number, cells in enumerate(programs)
        for cell in cells
        for name, label in cell["labels"].items()
    ]
    controls = [
        (number, name, label, cell)
        for number, name, label, cell in found
        if name in CONTROLLED and label == "pass" and "defect" not in cell["labels"].values()
    ]
    return [claim for claim in found if claim[2] == "defect"] + controls[::CONTROL_STRIDE]


def resumable(path: Path, count: int, compute: Callable[[int], Any], deadline: float) -> list[Any]:
    """`compute` of each number below `count`, kept in `path`. Exits with code 3 at the deadline."""
    with path.open("a") as file:
        for number in range(len(path.read_text().splitlines()), count):
            if time.monotonic() > deadline:
                sys.exit(3)
            print(json.dumps(compute(number)), file=file, flush=True)
    return [json.loads(line) for line in path.read_text().splitlines()[:count]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--toolchains-each", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1e9, help="stop early, with exit code 3")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    sandbox, deadline = Sandbox(), time.monotonic() + args.seconds
    programs = resumable(
        args.out / "cells.jsonl", args.n, lambda n: test_program(n, args.toolchains_each, sandbox), deadline
    )
    claimed = claims(programs)

    def is_real(index: int) -> bool:
        _, name, _, cell = claimed[index]
        return confirm(
            name, cell["source"], toolchains.select([cell["toolchain"]])[0], cell["flags"], sandbox
        )

    answers = resumable(args.out / f"confirmed-{args.n}.jsonl", len(claimed), is_real, deadline)
    cells = [cell for rows in programs for cell in rows]
    labels = collections.Counter(label for cell in cells for label in cell["labels"].values())
    distinct = len({cell["source"] for cell in cells})
    print(f"{len(programs)} programs ({distinct} distinct sources), {len(cells)} builds; {dict(labels)}")
    totals: collections.Counter[str] = collections.Counter()
    disagreements = 0
    for (number, name, label, cell), real in zip(claimed, answers, strict=True):
        line = f"{label} of {name} on {cell['toolchain']}: {'shown' if real else 'not shown'} to fail"
        totals[line] += 1
        if real != (label == "defect"):
            disagreements += 1
            print(f"DISAGREEMENT at program {number}: {line}")
    for line, count in sorted(totals.items()):
        print(f"{count:5} {line}")
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main())
