"""Inputs that overran the time limit: which of them hang, and which are only slow.

The *hang limit* is the user's -t. The *working limit* is measured from the seeds and is far shorter, which is
what keeps fuzzing fast. An input that overruns it waits here until the slow stage has time to run it again.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.messages import Finding, FromWorker, NewCoverage, NoveltyKey, Origin, digest
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.output.layout import FindingKind
from fuzzer.target.events import Event
from fuzzer.target.executor import Executor, RunStatus
from fuzzer.target.features import HIT_COUNTS, Domain, Features, Seen

SLOW_STAGE = "slow"  # in the names of the queue's slow inputs
TIMEOUT_FACTOR = 5  # a limit is that many times the run that it is measured from
_HANG_COUNTERS, _SLOW_COUNTERS = Domain("counters of hangs"), Domain("counters of slow inputs")
_KEPT_SAMPLES = 8


@dataclass(frozen=True)
class Late:
    data: bytes
    origin: Origin
    event: Event | None = None
    bypassed: bool = False  # it ran with checksums bypassed, and is yet to be repaired


@dataclass(frozen=True)
class SlowEntry:
    entry: CorpusEntry
    counters: NDArray[np.uint32]  # those that it was the first to hit


class Timeouts:
    def __init__(
        self,
        executor: Executor,
        seen: Seen,
        checksums: Checksums,
        hang_limit_ms: int,
        report: Callable[[FromWorker], None],
    ) -> None:
        self._executor, self._seen, self._report = executor, seen, report
        self._checksums = checksums
        self.hang_limit_ms = self.working_limit_ms = hang_limit_ms
        self.novel: deque[Late] = deque()  # each hit a counter that no late input had, or is a likely hang
        self.samples: deque[Late] = deque(maxlen=_KEPT_SAMPLES)  # the latest of the others
        self.slow: list[SlowEntry] = []
        self.hangs = 0
        self._verified: set[bytes] = set()

    def set_working_limit(self, limit_ms: float) -> None:
        self.working_limit_ms = min(int(limit_ms), self.hang_limit_ms)
        self._executor.set_timeout(self.working_limit_ms)

    @property
    def is_raised(self) -> bool:
        """Whether the slow stage has lifted the working limit for the moment."""
        return self._executor.timeout_ms > self.working_limit_ms

    def note(self, event: Event, origin: Origin, bypassed: bool) -> None:
        late = Late(event.data, origin, event, bypassed)
        if digest(late.data) in self._verified:
            return
        if self.working_limit_ms == self.hang_limit_ms:
            self.verify(late)
            return
        # A hang may take the very path of a slow input, so those like it must keep coming.
        self._executor.forget_failure(event, counters=False)
        # One that overran even a slow input's limit is the likeliest hang of all.
        is_suspect = self.is_raised and not self.hangs and not self.novel
        (self.novel if event.keys or is_suspect else self.samples).append(late)

    def verify(self, late: Late) -> None:
        """Run it from the fork point and with the hang limit. If it ends, it leaves its events queued."""
        executor = self._executor
        with executor.timeout(self.hang_limit_ms):
            if late.bypassed:
                late = Late(self._checksums.repair(late.data), late.origin, late.event)
            executor.restart_runner()
            status = executor.run(late.data)
        if status is RunStatus.INTERRUPTED:
            self.novel.extend([late] if not late.event or late.event.keys else [])
        elif status is RunStatus.HUNG:
            self._verified.add(digest(late.data))
            new = self._seen.add(Features.present(_HANG_COUNTERS, executor.hit_counts().keys))
            if len(new) or not self.hangs or late.origin.is_seed:
                self.hangs += 1
                novelty = NoveltyKey(executor.numbering, [new]) if len(new) else None
                self._report(Finding(FindingKind.HANG, late.data, late.origin, novelty=novelty))
        elif late.event and executor.last_run_s * 1000 < self.working_limit_ms:  # the machine was busy
            executor.forget_failure(late.event)

    def takes(self, data: bytes, cost_s: float, origin: Origin | None) -> bool:
        """Whether the input that has just run is too slow for the corpus. It is kept here if it is new."""
        if not self.is_raised or cost_s * 1000 < self.working_limit_ms:
            return False
        hit = self._executor.hit_counts().keys
        new = self._seen.add(Features.present(_SLOW_COUNTERS, self._uncovered(hit)))
        if len(new):
            self.slow.append(SlowEntry(CorpusEntry(data, digest(data), cost_s), new.keys))
            self._report(NewCoverage(data, Origin(SLOW_STAGE, origin.parent if origin else b""), len(new)))
        return True

    def _uncovered(self, counters: NDArray[np.uint32]) -> NDArray[np.uint32]:
        return np.asarray(counters[self._seen.buckets[HIT_COUNTS][counters] == 0])

    def slow_share(self) -> tuple[int, int]:
        """Drop the slow inputs that the corpus has caught up with.

        Returns how many counters only the others hit, and how many the corpus hits.
        """
        left = [len(self._uncovered(one.counters)) for one in self.slow]
        self.slow = [one for one, count in zip(self.slow, left, strict=True) if count]
        return sum(left), int(
            np.count_nonzero(self._seen.buckets[HIT_COUNTS][: self._executor.counter_count])
        )
