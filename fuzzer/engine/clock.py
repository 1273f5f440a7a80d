"""The time that scheduling goes by. It is real time, or counted executions when a run must repeat exactly."""

import contextlib
import time
from collections.abc import Iterator

from fuzzer.target.executor import Executor

_NOMINAL_RUN_S = 1e-5


class Clock:
    def __init__(self, executor: Executor, counted: bool) -> None:
        self._executor, self.counted = executor, counted
        self._start = time.perf_counter()
        self.aside_s = 0.0  # spent in `aside` during this round

    def now(self) -> float:
        if self.counted:
            return self._executor.executions * _NOMINAL_RUN_S
        return time.perf_counter() - self._start

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For work that bandits must not be charged for: they would learn to avoid the inputs that crash."""
        began = self.now()
        yield
        self.aside_s += self.now() - began

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """For time in which the worker has no turn."""
        began = time.perf_counter()
        yield
        self._start += time.perf_counter() - began

    def cost_of_last_run(self, size: int) -> float:
        return _NOMINAL_RUN_S * (1 + size / 1000) if self.counted else self._executor.last_run_s

    def allow(self, seconds: float | None) -> None:
        """Make the executor return after this long, however slow its inputs turn out to be."""
        self._executor.limit_time(None if self.counted else seconds)


class TimeShare:
    """A budget for work beside fuzzing: a share of the time as it passes, after a first allowance."""

    _MOST_SAVED_S = 10.0

    def __init__(self, clock: Clock, share: float, allowance_s: float = 0.0) -> None:
        self._clock, self.share, self._saved_s, self._counted_at = clock, share, allowance_s, clock.now()

    def allows(self, seconds: float = 0.0) -> bool:
        """Whether that much is saved up. Work that takes longer is paid off afterwards."""
        now = self._clock.now()
        self._saved_s = min(self._saved_s + self.share * (now - self._counted_at), self._MOST_SAVED_S)
        self._counted_at = now
        return self._saved_s >= min(seconds, self._MOST_SAVED_S)

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = self._clock.now()
        try:
            yield
        finally:
            self._saved_s -= self._clock.now() - began
