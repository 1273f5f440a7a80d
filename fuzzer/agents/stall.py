"""Whether a campaign as a whole has stalled. For one branch, see `Blocker.hard`."""

import time

# It has if coverage grew by less than this, over the last fifth of the run and some seconds at least.
_GROWTH, _SHARE, _LEAST_S = 0.03, 0.2, 5.0
_SAMPLE_SHARE = 0.01  # of the time so far lies between two samples, which keeps them few


class StallWatch:
    def __init__(self) -> None:
        self.restart()

    def restart(self, least_s: float = _LEAST_S) -> None:
        """After an answer has been loaded, which must get its time."""
        self._least_s = least_s
        self._history: list[tuple[float, int]] = []
        self.is_stalled = False

    def note(self, edges: int) -> None:
        history, now = self._history, time.monotonic()
        if history and now < history[-1][0] + _SAMPLE_SHARE * (now - history[0][0]):
            return
        history.append((now, edges))
        since = now - max(self._least_s, _SHARE * (now - history[0][0]))
        before = next((count for moment, count in reversed(history) if moment <= since), None)
        self.is_stalled = before is not None and edges <= before * (1 + _GROWTH)
