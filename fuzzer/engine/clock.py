"""The time that scheduling goes by: real, or counted work where a run must repeat exactly."""

import time
from typing import Any

from fuzzer.target.native import lib

_NOMINAL_RUN_S = 1e-5


class Clock:
    def __init__(self, executor: Any, counted: bool) -> None:
        self._executor = executor
        self.counted = counted
        self._start = time.perf_counter()

    def now(self) -> float:
        if self.counted:
            return float(self._executor.executions * _NOMINAL_RUN_S)
        return time.perf_counter() - self._start

    def cost_of_last_run(self, size: int) -> float:
        if self.counted:
            return _NOMINAL_RUN_S * (1 + size / 1000)
        return float(self._executor.targets[lib.FF_FAST].run_ns / 1e9)

    def allow(self, seconds: float | None) -> None:
        """Make C return after this long, however slow its inputs turn out to be."""
        unlimited = seconds is None or self.counted
        self._executor.deadline_ns = 0 if unlimited else lib.ff_now_ns() + int((seconds or 0) * 1e9)
