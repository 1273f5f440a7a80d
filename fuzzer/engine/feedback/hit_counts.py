"""Keeping the target's filter on hit counts in step with the corpus, and setting unstable counters aside.

There are two maps of hit-count buckets, and they differ on purpose:

- `corpus_seen` has what the corpus really covers. It decides which inputs are kept.
- `runner_seen` is in shared memory, where the target tests every run against it. It also has what was seen
  and could not be kept, such as coverage behind a bypassed checksum, so that this does not wake us again.
"""

import numpy as np

from fuzzer.target.executor import Executor
from fuzzer.target.features import HIT_COUNTS, Features, Seen

_ALL_BUCKETS = 0xFF


class HitCountFilter:
    def __init__(self, executor: Executor, seen: Seen) -> None:
        self._executor, self._corpus_seen = executor, seen.buckets[HIT_COUNTS]
        self._unstable: set[int] = set()
        self._edges_only = False

    @property
    def stability(self) -> float:
        """The share of covered counters that have never differed between two runs of one input."""
        covered = int(np.count_nonzero(self._corpus_seen[: self._executor.counter_count]))
        return max(1 - len(self._unstable) / max(covered, 1), 0.0)

    def resync(self) -> None:
        """Reset the filter to the corpus, which gives what could not be kept another chance."""
        seen = self._corpus_seen[: self._executor.counter_count]
        self._executor.runner_seen[: len(seen)] = (
            np.where(seen, _ALL_BUCKETS, 0) if self._edges_only else seen
        )

    def set_edges_only(self, edges_only: bool) -> None:
        """While this is set, only a counter's first hit wakes us, and not a change in its count."""
        if edges_only != self._edges_only:
            self._edges_only = edges_only
            self.resync()

    def note_kept(self, features: Features) -> None:
        if self._edges_only and features.domain == HIT_COUNTS:
            self._executor.runner_seen[features.keys] = _ALL_BUCKETS

    def check_repeat(self, reported: list[int]) -> bool:
        """Compare the last run with the hit counts that an event reported for the same input.

        A counter that differs is unstable, and would go on giving false finds, so all its buckets are marked
        as seen. Returns False if a counter that the corpus lacks was not hit at all this time.
        """
        unrepeated = self._executor.unrepeated(reported)
        self._unstable.update(unrepeated)
        for counter in unrepeated:
            if self._corpus_seen[counter]:
                self._corpus_seen[counter] = self._executor.runner_seen[counter] = _ALL_BUCKETS
        return all(count or self._corpus_seen[counter] for counter, count in unrepeated.items())
