"""What clearing the distance bounds of fully covered branches saves: one corpus, timed with and without.

A campaign's speed depends too much on the inputs that it happens to favour to show so small a cost.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import Kind, build
from benchmarks.judge import corpus_files
from fuzzer.base.errors import UsageError
from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.frontier import Frontier
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.mutators.batch import pack
from fuzzer.target.command import Target
from fuzzer.target.comparisons import FAR
from fuzzer.target.executor import Executor
from fuzzer.target.features import Seen

_MAX_INPUT = 1 << 20


def _seconds(executor: Executor, packed: bytes) -> float:
    done, began = 0, time.perf_counter()
    while done < len(packed):
        executor.refresh()
        done += executor.run_packed(packed[done:])
        executor.take_events()
    return time.perf_counter() - began


def _ratios(executor: Executor, corpus: Sequence[bytes], pairs: int) -> list[float]:
    frontier, comparisons = Frontier(executor, Clock(executor, False), Seen()), executor.comparisons
    for data in corpus:
        frontier.add(CorpusEntry(data, b"", 0), executor.edges(data))
    settled, packed = np.flatnonzero(comparisons.bounds == 0), pack(corpus)

    def timed(distances: Sequence[int]) -> float:
        for site, distance in zip(settled.tolist(), distances, strict=True):
            comparisons.set_bound(site, distance)
        return _seconds(executor, packed)

    # A first pass brings each bound down to the corpus's least distance, so that no timed input lowers one.
    timed([FAR] * len(settled))
    least = comparisons.bounds[settled].tolist()
    return [timed(least) / timed([0] * len(settled)) for _ in range(pairs)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distance_bounds", description=__doc__)
    parser.add_argument("target")
    parser.add_argument("corpus", type=Path, help="a folder of inputs, such as a campaign's queue")
    parser.add_argument("--pairs", type=positive, default=15, metavar="N", help="of passes (default: 15)")
    add_builds_flag(parser)
    args = parser.parse_args()
    if not (corpus := [file.read_bytes() for file in corpus_files(args.corpus)]):
        raise UsageError(f"{args.corpus}: holds no inputs")
    target = Target((str(build(args.target, Kind.OURS, args.builds) / "harness"),))
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch, Executor(target, Path(scratch), _MAX_INPUT) as executor:
        low, middle, high = statistics.quantiles(_ratios(executor, corpus, max(args.pairs, 2)))
    print(f"{args.target}: kept / cleared {middle:.3f} (quartiles {low:.3f} and {high:.3f})")


if __name__ == "__main__":
    run_and_exit(main)
