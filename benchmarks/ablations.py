"""What each technique is worth, by a factorial design: every trial has half of them switched off.

So each effect is estimated from all the trials, where switching off one at a time would give it few.
"""

import argparse
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.linalg import hadamard

from benchmarks import builds, trials
from benchmarks._command import DEFAULT_BUILDS, add_builds_flag, positive, run_and_exit
from benchmarks.fuzzers import OURS, Fuzzer, Mode
from fuzzer.engine.ablation import Technique


def design() -> list[list[Technique]]:
    """What is off in each trial. With its mirror image, no pair of techniques can pass for a third."""
    half = hadamard(1 << (len(Technique) - 1).bit_length())[:, : len(Technique)]
    return [[one for one, sign in zip(Technique, row, strict=True) if sign < 0] for row in (*half, *-half)]


def effects(groups: Sequence[Sequence[tuple[Sequence[Technique], float]]]) -> tuple[list[float], float]:
    """The share that each technique adds to the figure, and the standard error. Groups differ in level."""
    rows = [
        [*(one not in off for one in Technique), *(group is other for other in groups)]
        for group in groups
        for off, _ in group
    ]
    on, logs = np.array(rows, float), np.log([figure for group in groups for _, figure in group])
    fitted = np.linalg.lstsq(on, logs, rcond=None)[0]
    variance = ((logs - on @ fitted) ** 2).sum() / (len(logs) - len(fitted))
    return np.expm1(fitted[: len(Technique)]).tolist(), 2 * float(np.sqrt(variance / len(logs)))


def _without(number: int, off: Sequence[Technique]) -> Fuzzer:
    return dataclasses.replace(OURS, name=f"row{number}", environment=(("FUZZER_WITHOUT", ",".join(off)),))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablations", description=__doc__)
    add = parser.add_argument
    add("--targets", nargs="+", choices=builds.targets(), default=builds.MAIN_TARGETS, metavar="NAME")
    add("--seconds", type=positive, default=12, metavar="N", help="the length of a trial (default: 12)")
    add("--repeats", type=positive, default=1, metavar="N", help="of the whole design (default: 1)")
    add("--results", type=Path, default=DEFAULT_BUILDS / "ablations", metavar="DIR")
    add_builds_flag(parser)
    args = parser.parse_args()
    rows = design()
    planned = {
        target: [
            (
                off,
                trials.Trial(
                    target, Mode.HARNESS, _without(n, off), 1 + n + repeat * len(rows), args.seconds
                ),
            )
            for repeat in range(args.repeats)
            for n, off in enumerate(rows)
        ]
        for target in args.targets
    }
    settings = trials.Settings(args.results.absolute(), args.builds, sorted(os.sched_getaffinity(0)))
    trials.run_all([trial for group in planned.values() for _, trial in group], settings).raise_failures()

    results = [
        [(off, trials.load(t.path(settings.results))) for off, t in group] for group in planned.values()
    ]
    branches = [[(off, result.branches) for off, result in group] for group in results]
    speeds = [[(off, result.executions) for off, result in group] for group in results]
    columns = [*(effects([group]) for group in branches), effects(branches), effects(speeds)]
    print(f"| technique | {' | '.join(planned)} | all | executions, all |\n|---|{'--:|' * len(columns)}")
    for number, technique in enumerate(Technique):
        print(f"| {technique} | {' | '.join(f'{gains[number]:+.1%}' for gains, _ in columns)} |")
    print(f"| *standard error* | {' | '.join(f'{error:.1%}' for _, error in columns)} |")


if __name__ == "__main__":
    run_and_exit(main)
