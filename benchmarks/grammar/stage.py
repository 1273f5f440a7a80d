"""A campaign with and without --grammar, by llvm-cov. Both arms run at once and share one core."""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import ROOT, Kind, build
from benchmarks.fuzzers import OURS, Fuzzer, Mode, Run, fuzz
from benchmarks.judge import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grammar.stage", description=__doc__)
    parser.add_argument("--target", default="libxml2")
    parser.add_argument("--grammar", default="xml")
    parser.add_argument("--seconds", type=positive, default=120)
    parser.add_argument("--trials", type=positive, default=5)
    add_builds_flag(parser)
    args = parser.parse_args()
    builds = {kind: build(args.target, kind, args.builds) for kind in (Kind.OURS, Kind.JUDGE)}
    arms = (OURS, Fuzzer("grammar", Kind.OURS, ("--grammar", args.grammar)))
    # On one core, whatever else the machine does slows both arms alike.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def one(arm: Fuzzer, trial: int) -> tuple[int, int, int]:
        with tempfile.TemporaryDirectory() as work:
            seeds = ROOT / "seeds" / args.target
            outcome = fuzz(Run(arm, Mode.HARNESS, builds, seeds, Path(work), args.seconds, trial, Event()))
            found = measure(builds[Kind.JUDGE], list(outcome.found_s))
        print(f"trial {trial}, {arm.name}: {found}, {outcome.executions} executions", flush=True)
        return found.branches, found.lines, outcome.executions

    with ThreadPoolExecutor(len(arms)) as pool:
        trials = [list(pool.map(one, arms, [trial] * len(arms))) for trial in range(1, args.trials + 1)]
    print("| arm | branches | lines | executions |\n|---|---|---|---|")
    for arm, results in zip(arms, zip(*trials, strict=True), strict=True):
        columns = zip(*results, strict=True)
        cells = [f"{statistics.median(c):,.0f} ({min(c):,} to {max(c):,})" for c in columns]
        print(f"| {arm.name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_and_exit(main)
