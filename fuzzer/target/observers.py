"""Observers: each reads one domain's features from a run."""

from typing import Protocol

import numpy as np

from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor
from fuzzer.target.features import EDGES, HIT_COUNTS, Features


class Observer(Protocol):
    def __call__(self, executor: Executor, data: bytes) -> Features:
        """Called once the fast variant has run `data` to its end.

        It may run the target again, but that overwrites the counters. So list those that read them first.
        """
        ...


def hit_counts(executor: Executor, data: bytes) -> Features:
    return executor.hit_counts()


def counters_hit(executor: Executor, data: bytes) -> Features:
    """Which counters were hit, however often."""
    return Features.present(HIT_COUNTS, executor.hit_counts().keys)


def uncounted_edges(executor: Executor, data: bytes) -> Features:
    """The edges that have no counter. The counters imply them, unless exit or longjmp cuts a path short."""
    taken = np.flatnonzero(executor.all_edges(data).view(bool)).astype(np.uint32)
    return Features.present(EDGES, taken[executor.graph.edges["counter"][taken] == NONE])
