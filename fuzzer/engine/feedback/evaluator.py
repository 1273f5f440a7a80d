"""What comes back from C: calibrating finds into the corpus, moving the frontier, and passing faults on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.feedback.frontier import Frontier
from fuzzer.engine.feedback.objectives import Objectives
from fuzzer.engine.messages import FromWorker, NewCoverage, NoveltyKey, Origin, SyncInput, digest
from fuzzer.engine.schedulers.corpus import Corpus, CorpusEntry
from fuzzer.target.executor import Event, Executor
from fuzzer.target.native import Bytes, Words, lib

_COUNT_ONLY_WIN = 0.15
_BUCKETS = (1 << np.arange(8)).astype(np.uint8)


@dataclass(slots=True)
class Gain:
    edges: int = 0
    finds: int = 0
    edge_finds: int = 0
    closest: list[CorpusEntry] = field(default_factory=list)  # seeds that came closer to a branch

    @property
    def wins(self) -> float:
        """What a bandit is paid. Coming closer pays nothing: a stage could do that for ever in vain."""
        return min(math.pow(self.edges, 0.7) / 2 + _COUNT_ONLY_WIN * (self.finds - self.edge_finds), 12.0)


@dataclass
class Evaluator:
    executor: Executor
    clock: Clock
    corpus: Corpus
    frontier: Frontier
    checksums: Checksums
    faults: Objectives
    report: Callable[[FromWorker], None]
    has_siblings: bool

    def __post_init__(self) -> None:
        # What the corpus really covers. The map that the target tests against has more: whatever was seen
        # with checksums switched off and could not be mended, or did not repeat.
        self._seen = np.zeros(lib.FF_MAX_EDGES, np.uint8)
        self._unstable: set[int] = set()
        self._hit_counters = 0
        self._heeds_counts = True
        self._recent: dict[bytes, CorpusEntry | None] = {}
        self.on_seed: list[
            Callable[[CorpusEntry, Bytes, int], None]
        ] = []  # with its edges, and how many were new
        self.on_growth: list[Callable[[], None]] = [self.frontier.grow]

    @property
    def stability(self) -> float:
        return max(1 - len(self._unstable) / max(self._hit_counters, 1), 0.0)

    def forget_unkept(self) -> None:
        """Let what was seen once and could not be kept count as news again."""
        size = self.executor.fast.c.counter_count
        seen = self._seen[:size]
        self.executor.known[:size] = seen if self._heeds_counts else np.where(seen, 0xFF, 0)

    def heed_counts(self, wanted: bool) -> None:
        """Whether a new hit count of a known edge is news."""
        if wanted != self._heeds_counts:
            self._heeds_counts = wanted
            self.forget_unkept()

    def _refresh(self) -> None:
        if self.executor.refresh():
            for callback in self.on_growth:
                callback()

    def evaluate(self, origin: Origin | None, parent: CorpusEntry | None = None) -> Gain:
        """Deal with every queued event. With no origin, finds are kept but not reported."""
        gain = Gain()
        self._refresh()
        if not self.executor.c.event_count:
            return gain
        self.clock.allow(None)
        forced = self.checksums.forcing
        self.checksums.force(False)
        # Dealing with an event runs the target, which may queue more.
        while events := self.executor.take_events():
            mend = self.checksums.mend if forced else bytes
            for event in sorted(events, key=lambda event: event.kind):
                if event.kind == lib.FF_EVENT_COVERAGE:
                    self._examine(mend(event.data), [] if forced else event.news, origin, parent, gain)
                elif event.kind == lib.FF_EVENT_CLOSER:
                    self._come_closer(mend(event.data), event.news, origin, parent, gain)
                else:
                    self._fault(event, origin or Origin("shared"), mend)
            forced = False
        self._recent.clear()
        return gain

    def _fault(self, event: Event, origin: Origin, mend: Callable[[bytes], bytes]) -> None:
        if event.kind == lib.FF_EVENT_HANG:
            if event.data not in self._recent:
                self.faults.wait_out(event, origin, mend)
                self._recent[event.data] = None
        elif (
            data := self.faults.confirm(event, origin, mend)
        ) is not None and event.kind == lib.FF_EVENT_CRASH:
            self.close_sides_of_crash(data)

    def settle(self, suspect: bytes) -> None:
        """Confirm a crash that an earlier run saved and did not live to confirm."""
        self._fault(Event(lib.FF_EVENT_CRASH, suspect, [], 0, b""), Origin("resumed"), bytes)

    def close_sides_of_crash(self, data: bytes) -> None:
        self.frontier.add_failed(self.executor.edges(data))

    def _features(self, data: bytes) -> Words | None:
        if self.executor.run(data) != lib.FF_COMPLETED or self.executor.fast.c.rejected:
            return None
        self._refresh()
        return self.executor.features()

    def _set_aside_unstable(self, claimed: list[int], features: Words) -> None:
        """A counter that gave news once and not again would keep giving it."""
        for feature in set(claimed).difference(features.tolist()):
            self._unstable.add(feature >> 3)
            if self._seen[feature >> 3]:
                self._seen[feature >> 3] = self.executor.known[feature >> 3] = 0xFF

    def _examine(
        self, data: bytes, claimed: list[int], origin: Origin | None, parent: CorpusEntry | None, gain: Gain
    ) -> None:
        if self._recent.get(data) or (features := self._features(data)) is None:
            return
        cost_s = self.clock.cost_of_last_run(len(data))
        counts = self.executor.fast.c.counters
        if any(lib.ff_bucket(counts[feature >> 3]) != 1 << (feature & 7) for feature in claimed):
            self._set_aside_unstable(claimed, features)
            if any(not self._seen[feature >> 3] and not counts[feature >> 3] for feature in claimed):
                # Perhaps code that runs once in a process, which only a new one shows again.
                lib.ff_target_end_runner(self.executor.fast.c)
                if (features := self._features(data)) is None:
                    return
        counters, buckets = features >> 3, _BUCKETS[features & 7]
        before = self._seen[counters]
        news = features[buckets & ~before > 0]
        if not len(news):
            return
        self._seen[counters] = before | buckets
        if not self._heeds_counts:
            self.executor.known[counters] = 0xFF
        self._hit_counters += len(before) - int(np.count_nonzero(before))
        seed = CorpusEntry(data, digest(data), cost_s, parent.depth + 1 if parent else 0, news=news)
        self._recent[data] = seed
        self._admit(seed, features, origin, gain)

    def _admit(self, seed: CorpusEntry, features: Words, origin: Origin | None, gain: Gain) -> None:
        self.corpus.add(seed, features)
        edges = self.executor.edges(seed.data)
        new_edges, watched = self.frontier.add(seed, edges)
        for callback in self.on_seed:
            callback(seed, edges, new_edges if origin else 0)
        if watched:
            self.frontier.measure(seed, watched)
        gain.finds += 1
        gain.edge_finds += new_edges > 0
        gain.edges += new_edges
        if origin:
            news = seed.news if self.has_siblings else None
            novelty = None if news is None else NoveltyKey(self.executor.numbering, tuple(news.tolist()))
            self.report(NewCoverage(seed.data, origin, new_edges, seed.depth, novelty))
            self.faults.check_sanitized(seed.data, origin)

    def _come_closer(
        self, data: bytes, sites: list[int], origin: Origin | None, parent: CorpusEntry | None, gain: Gain
    ) -> None:
        seed = self._recent.get(data) or (parent if parent and parent.data == data else None)
        if not seed:
            seed = CorpusEntry(
                data, parent.digest if parent else digest(data), parent.cost_s if parent else 1e-5
            )
            seed.depth = parent.depth if parent else 0
        if closer := self.frontier.measure(seed, list(dict.fromkeys(sites))):
            gain.closest.append(seed)
            if self.has_siblings and origin and seed.number < 0:
                self.report(
                    SyncInput(
                        data,
                        novelty=NoveltyKey(self.executor.numbering, tuple(closer), tuple(closer.values())),
                    )
                )
