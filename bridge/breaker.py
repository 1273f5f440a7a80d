"""A circuit breaker: a back end that keeps failing is passed over for a while."""

import threading
import time
from collections.abc import Callable

_FAILURES_TO_OPEN = 2
_MOST_REFUSALS = 3  # a vendor may suspend an account whose requests it keeps flagging
_FIRST_REST_S = 60.0
_LONGEST_REST_S = 1800.0


class Breaker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._failures = 0
        self._rest_s = 0.0
        self._open_until = 0.0
        self._refusals = 0
        self.stopped = ""  # why the back end is not asked again in this run

    def allows(self) -> bool:
        """After a rest, one task is let through to find out whether the back end has recovered."""
        with self._lock:
            if not self._rest_s:
                return True
            if self._clock() < self._open_until:
                return False
            self._open_until = self._clock() + self._rest_s
            return True

    def worked(self) -> None:
        with self._lock:
            self._failures, self._rest_s = 0, 0.0

    def refused(self, reason: str) -> None:
        with self._lock:
            self._refusals += 1
            if self._refusals >= _MOST_REFUSALS:
                self.stopped = f"not asked again after {self._refusals} refusals: {reason}"

    def failed(self, for_certain: bool = False) -> None:
        with self._lock:
            self._failures += 1
            if for_certain or self._failures >= _FAILURES_TO_OPEN:
                self._rest_s = min(_LONGEST_REST_S, 2 * self._rest_s or _FIRST_REST_S)
                self._open_until = self._clock() + self._rest_s
