"""The time that scheduling goes by. It is real time, or counted executions when a run must repeat exactly."""

import time

from fuzzer.target.executor import Executor

_NOMINAL_RUN_S = 1e-5


class Clock:
    def __init__(self, executor: Executor, counted: bool) -> None:
        self._executor, self.counted = executor, counted
        self._start = time.perf_counter()

    def now(self) -> float:
        if self.counted:
            return self._executor.executions * _NOMINAL_RUN_S
        return time.perf_counter() - self._start

    def cost_of_last_run(self, size: int) -> float:
        return _NOMINAL_RUN_S * (1 + size / 1000) if self.counted else self._executor.last_run_s

    def allow(self, seconds: float | None) -> None:
        """Make the executor return after this long, however slow its inputs turn out to be."""
        self._executor.limit_time(None if self.counted else seconds)
