"""Taking turns: where harnesses share cores, a worker fuzzes only while its own has some."""

import contextlib
import os
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from fuzzer.engine.messages import Turn
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph


class Turns:
    def __init__(self, starts_paused: bool, worker_number: int) -> None:
        self.is_paused, self._number = starts_paused, worker_number
        self._core: int | None = None
        self._reported = np.zeros(0, np.uint8)

    def take(self, turn: Turn) -> None:
        self.is_paused = not turn.runs
        if not turn.cores or (core := turn.cores[self._number % len(turn.cores)]) == self._core:
            return
        # The target moves with its worker. They wake each other far more quickly on one core.
        self._core = core
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process.pid, {core})

    def new_edges(self, graph: Graph, covered: Bytes) -> NDArray[Any]:
        """Those covered since the last call, by numbers that are the same in every harness with that code."""
        edges = np.flatnonzero(covered > grown(self._reported, len(covered)))
        self._reported = covered.copy()
        return graph.shared_numbers(edges)
