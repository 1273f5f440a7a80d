"""The evaluator: turns the executor's events into corpus entries, frontier progress and findings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.feedback.faults import FaultFrontier
from fuzzer.engine.feedback.frontier import Frontier
from fuzzer.engine.feedback.hit_counts import HitCountFilter
from fuzzer.engine.feedback.leaks import Leaks
from fuzzer.engine.feedback.objectives import Objectives
from fuzzer.engine.feedback.sanitizer_builds import SanitizerBuilds
from fuzzer.engine.feedback.timeouts import Timeouts
from fuzzer.engine.messages import FromWorker, NewCoverage, NoveltyKey, Origin, SyncInput, digest
from fuzzer.engine.schedulers.corpus import Corpus, CorpusEntry
from fuzzer.target.arrays import Bytes
from fuzzer.target.events import Event, EventKind
from fuzzer.target.executor import Executor
from fuzzer.target.features import BRANCH_DISTANCES, FAULT_DISTANCES, Features, Seen
from fuzzer.target.observers import Observer, hit_counts

# An input joins the corpus if one of these sees a new feature.
OBSERVERS: tuple[Observer, ...] = (hit_counts,)
_NO_EDGE_WIN, _BUG_WIN = 0.15, 6.0


@dataclass(slots=True)
class Gain:
    """What one round found."""

    edges: int = 0
    finds: int = 0  # new corpus entries
    edge_finds: int = 0  # those of them with a new edge
    bugs: int = 0  # crashes unlike any before
    closest: list[CorpusEntry] = field(default_factory=list)  # inputs that lowered a branch distance

    @property
    def wins(self) -> float:
        """The reward for bandits. Smaller distances earn none: they can go on shrinking and open nothing."""
        coverage = math.pow(self.edges, 0.7) / 2 + _NO_EDGE_WIN * (self.finds - self.edge_finds)
        return min(coverage + _BUG_WIN * self.bugs, 12.0)


@dataclass
class Evaluator:
    executor: Executor
    clock: Clock
    seen: Seen
    corpus: Corpus
    frontier: Frontier
    faults: FaultFrontier
    checksums: Checksums
    objectives: Objectives
    timeouts: Timeouts
    leaks: Leaks
    sanitizer_builds: SanitizerBuilds
    report: Callable[[FromWorker], None]
    has_siblings: bool  # other workers, for whose sake reports carry a NoveltyKey
    observers: Sequence[Observer] = OBSERVERS

    def __post_init__(self) -> None:
        self.hit_counts = HitCountFilter(self.executor, self.seen)
        self._handled: dict[bytes, CorpusEntry] = {}  # in this call of `evaluate`
        self.paths = 0  # entries that had a new edge
        self.features, self.slowest_s = 0, 0.0
        # Called with each new entry, its edges, and how many of those were new.
        self.on_entry: list[Callable[[CorpusEntry, Bytes, int], None]] = []
        self.on_crash: list[Callable[[Bytes], None]] = [self.frontier.set_aside]  # with a saved crash's edges
        # Called when the target has loaded a library.
        self.on_growth: list[Callable[[], None]] = [self.frontier.grow, self.faults.grow]

    def evaluate(self, origin: Origin | None, parent: CorpusEntry | None = None) -> Gain:
        """Handle every queued event. With no origin, new entries are kept but not reported."""
        gain = Gain()
        self._refresh()
        if not self.executor.has_events:
            return gain
        self.clock.allow(None)
        bypassed, bugs = self.checksums.bypassing, self.objectives.bugs
        self.checksums.bypass(False)
        # Handling an event runs the target, which may queue more.
        while events := self.executor.take_events():
            repair = self.checksums.repair if bypassed else bytes
            for event in sorted(events, key=lambda event: event.kind):
                if event.kind == EventKind.COVERAGE:
                    self._consider(repair(event.data), [] if bypassed else event.keys, origin, parent, gain)
                elif event.kind == EventKind.CLOSER and self.timeouts.is_raised:
                    self.frontier.restore_bounds(event.keys)  # a slow input would slow the branch's search
                elif event.kind == EventKind.CLOSER:
                    self._measure_distances(repair(event.data), event.keys, origin, parent, gain)
                else:
                    self._handle_failure(event, origin or Origin("shared"), bypassed)
            bypassed = False
        self._handled.clear()
        gain.bugs = self.objectives.bugs - bugs
        return gain

    def observe(self, data: bytes) -> list[Features]:
        """The features of the input that has just run."""
        return [observe(self.executor, data) for observe in self.observers]

    def _refresh(self) -> None:
        if self.executor.refresh():
            for callback in self.on_growth:
                callback()

    def _handle_failure(self, event: Event, origin: Origin, bypassed: bool) -> None:
        if event.kind == EventKind.UNFREED:
            repair = self.checksums.repair if bypassed else bytes
            self.leaks.suspect(event.data, origin, bool(event.status), repair)
        elif event.kind == EventKind.HANG:
            self.timeouts.note(event, origin, bypassed)
        elif (data := self.objectives.confirm(event, origin, bypassed)) is not None:
            with self.executor.dropping_events():
                self.add_crash(data)

    def add_crash(self, data: bytes) -> None:
        """Stop steering towards a crash that is saved."""
        edges = self.executor.edges(data)
        for callback in self.on_crash:
            callback(edges)
        self.faults.add_crash(data)

    def _rerun(self, data: bytes) -> bool:
        self.executor.run(data)
        if accepted := self.executor.accepted:
            self._refresh()
        return accepted

    def _consider(
        self, data: bytes, reported: list[int], origin: Origin | None, parent: CorpusEntry | None, gain: Gain
    ) -> None:
        """Run `data` again on its own, and keep it if it then has a new feature."""
        if self._handled.get(data) or not self._rerun(data):
            return
        cost_s = self.clock.cost_of_last_run(len(data))
        self.slowest_s = max(self.slowest_s, self.executor.last_run_s)
        if self.timeouts.takes(data, cost_s, origin):
            self.sanitizer_builds.check(data, origin or Origin("shared"))
            return
        if not self.hit_counts.check_repeat(reported):
            # The missing code may run only once in a process, so try a new one.
            self.executor.restart_runner()
            if not self._rerun(data):
                return
        observed = self.observe(data)
        if new := [features for features in map(self.seen.add, observed) if len(features)]:
            entry = CorpusEntry(
                data, digest(data), cost_s, parent.depth + 1 if parent else 0, new_features=new
            )
            self._handled[data] = entry
            self._keep(entry, observed, origin, gain)

    def _keep(self, entry: CorpusEntry, observed: list[Features], origin: Origin | None, gain: Gain) -> None:
        for features in observed:
            self.hit_counts.note_kept(features)
        self.corpus.add(entry, observed)
        edges = self.executor.edges(entry.data)
        new_edges, watched = self.frontier.add(entry, edges)
        for callback in self.on_entry:
            callback(entry, edges, new_edges if origin else 0)
        if watched:
            self.frontier.measure(entry, watched)
        gain.finds += 1
        gain.edge_finds += new_edges > 0
        gain.edges += new_edges
        self.paths += new_edges > 0
        self.features += sum(map(len, entry.new_features))
        if origin:
            novelty = (
                NoveltyKey(self.executor.numbering, [*entry.new_features]) if self.has_siblings else None
            )
            self.report(NewCoverage(entry.data, origin, new_edges, entry.depth, novelty))
            self.sanitizer_builds.check(entry.data, origin)

    def _measure_distances(
        self, data: bytes, sites: list[int], origin: Origin | None, parent: CorpusEntry | None, gain: Gain
    ) -> None:
        entry = self._handled.get(data) or (parent if parent and parent.data == data else None)
        if not entry:
            like = parent or CorpusEntry(data, digest(data), 1e-5)
            entry = CorpusEntry(data, like.digest, like.cost_s, like.depth)
        sites = list(dict.fromkeys(sites))
        branches = [site for site in sites if site not in self.faults.sites]
        faults = [site for site in sites if site in self.faults.sites]
        lowered = {
            BRANCH_DISTANCES: self.frontier.measure(entry, branches) if branches else {},
            FAULT_DISTANCES: self.faults.measure(entry, faults) if faults else {},
        }
        if any(lowered.values()):
            gain.closest.append(entry)
            if self.has_siblings and origin and entry.number < 0:
                new = [Features.of(domain, distances) for domain, distances in lowered.items() if distances]
                self.report(SyncInput(data, novelty=NoveltyKey(self.executor.numbering, [*new])))
