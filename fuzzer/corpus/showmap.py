"""`fuzzer showmap`: what some inputs cover between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.base.text import Notify
from fuzzer.corpus.files import SeedFile
from fuzzer.target.coverage import count_lines, covered_edges, problem_with
from fuzzer.target.executor import Executor
from fuzzer.target.features import HIT_COUNTS, Seen


@dataclass(frozen=True)
class CoverageMap:
    edges: int
    total_edges: int
    counters: dict[int, int]  # the highest bucket of each that was hit, from 1 to 8
    lines: dict[str, list[int]]


def map_inputs(executor: Executor, files: Sequence[SeedFile], notify: Notify) -> CoverageMap:
    """An input that fails counts as far as it got."""
    seen = Seen()
    for file in files:
        if problem := problem_with(executor, file.read()):
            notify(f"{file.path} {problem}")
        seen.add(executor.hit_counts())
    covered = covered_edges(executor, (file.read() for file in files))
    lines = {
        name: reached
        for name, counts in count_lines(executor.graph, covered).items()
        if (reached := [line for line, count in counts.items() if count.covered])
    }
    buckets = seen.buckets[HIT_COUNTS][: executor.counter_count]
    hit = {counter: int(buckets[counter]).bit_length() for counter in np.flatnonzero(buckets).tolist()}
    return CoverageMap(int(np.count_nonzero(covered)), len(covered), hit, lines)
