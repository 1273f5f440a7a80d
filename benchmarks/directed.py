"""The time to reach a line with --reach, against an undirected campaign.

Two undirected campaigns choose the lines: ten at random, each in another function, that took both 20 s or
more. New campaigns then time both ways, so that the choice flatters neither. A line that is not reached
counts as the whole trial. The pass rule: the median of the lines' ratios of median times is a third or less.
"""

import argparse
import functools
import os
import random
import re
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import builds
from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import ROOT, Kind
from fuzzer.base.errors import RunError
from fuzzer.coverage.wanted import Reach, WantedLine
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import saved_inputs
from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor

_LINES, _LEAST_S = 10, 20
_Line = tuple[str, int, str]  # file, number and function


class _StopWhenReached(Extension):
    def poll(self, campaign: Campaign) -> None:
        if any(one.state is Reach.REACHED for one in campaign.wanted_lines):
            campaign.stop("reached")


def _first_times(harness: Path, seeds: Path, seconds: float, goal: _Line | None) -> dict[_Line, float]:
    """Runs a campaign, and says when it first saved an input that runs each line."""
    target, times = Target((str(harness),)), dict[_Line, float]()
    with tempfile.TemporaryDirectory() as out:
        wanted = (WantedLine(*goal[:2]),) if goal else ()
        settings = Settings(target, Path(out), seeds, seconds=seconds, wanted_lines=wanted)
        Campaign(settings, lambda _: None, [_StopWhenReached()]).run()
        with open_executor(target) as executor:
            graph, first_s = executor.graph, np.full(len(executor.graph.edges), np.inf)
            for path in saved_inputs(Path(out, "default", "queue")):
                at_s = int(re.findall(r"time:(\d+)", path.name)[0]) / 1000
                np.minimum(first_s, np.where(executor.edges(path.read_bytes()), at_s, np.inf), out=first_s)
    rows = graph.lines[np.isfinite(first_s[graph.lines["edge"]]) & (graph.lines["line"] > 0)]
    for edge, file, number, function, _ in rows.tolist():
        line = (os.path.normpath(graph.text(file)), number, graph.text(function))
        times[line] = min(times.get(line, np.inf), float(first_s[edge]))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.directed", description=__doc__)
    parser.add_argument("target", choices=builds.libraries())
    parser.add_argument("--trials", type=positive, default=3, help="default: 3")
    parser.add_argument("--seconds", type=positive, default=90, help="the longest trial (default: 90)")
    add_builds_flag(parser)
    args = parser.parse_args()
    harness = builds.build(args.target, Kind.OURS, args.builds) / "harness"
    run = functools.partial(_first_times, harness, ROOT / "seeds" / args.target, args.seconds)
    with ProcessPoolExecutor(2) as pool:
        first, second = pool.map(run, [None] * 2)
        late = [
            line
            for line in sorted(first.keys() & second.keys())
            if min(first[line], second[line]) >= _LEAST_S
        ]
        random.Random(0).shuffle(late)
        lines = list({line[2]: line for line in late}.values())[:_LINES]
        if len(lines) < _LINES:
            raise RunError(f"only {len(lines)} functions have such a line; raise --seconds")
        undirected = [pool.submit(run, None) for _ in range(args.trials)]
        directed = {line: [pool.submit(run, line) for _ in range(args.trials)] for line in lines}
        print("| line | undirected, s | with --reach, s | ratio of medians |\n|---|--:|--:|--:|")
        ratios = []
        for line in lines:
            times = [
                [run.result().get(line, args.seconds) for run in runs]
                for runs in (undirected, directed[line])
            ]
            ratios.append(statistics.median(times[1]) / statistics.median(times[0]))
            cells = " | ".join(" ".join(f"{time:.0f}" for time in sorted(own)) for own in times)
            print(f"| {os.path.basename(line[0])}:{line[1]} | {cells} | {ratios[-1]:.2f} |", flush=True)
    print(f"Median ratio {statistics.median(ratios):.2f}.")


if __name__ == "__main__":
    run_and_exit(main)
