"""A campaign: starts the workers, saves what they find, passes it round, and says when to stop."""

import contextlib
import dataclasses
import queue
import secrets
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fuzzer.base.errors import RunError, UsageError
from fuzzer.corpus.dictionary import load_dictionary
from fuzzer.corpus.files import Listing, SeedFile, list_seeds
from fuzzer.engine.campaign.affinity import check_cores
from fuzzer.engine.campaign.dedup import Deduplicator
from fuzzer.engine.campaign.live_triage import LiveTriage
from fuzzer.engine.campaign.plugin_loader import PluginLoader
from fuzzer.engine.campaign.pool import LocalPool, WorkerPool
from fuzzer.engine.campaign.preflight import try_target
from fuzzer.engine.campaign.stats import Stats
from fuzzer.engine.campaign.sync import Peers
from fuzzer.engine.campaign.writer import OutputWriter, has_inputs, rescue, unread_seeds
from fuzzer.engine.messages import (
    Finding,
    FindingKind,
    FromWorker,
    FrontierSnapshot,
    KnownCrash,
    NewCoverage,
    Notice,
    PendingCrash,
    Progress,
    SyncInput,
    digest,
)
from fuzzer.engine.settings import Settings
from fuzzer.engine.worker import WorkerConfig
from fuzzer.output.frontier_file import write_branches

if TYPE_CHECKING:
    from fuzzer.agents.mutator.loop import MutatorAgent

_TICK_S, _STATS_S, _SYNC_S = 0.25, 5.0, 2.0
_SYNC_SHARE = 0.01
_RESUME = "all that was saved is intact, so resume with -i -"
_GROUPING_S = 10.0  # how long the closing summary waits for crashes to be grouped


class Observer(Protocol):
    def notice(self, text: str) -> None: ...

    def update(self, campaign: "Campaign") -> None: ...


class Campaign:
    """Checks everything that the user gave before it writes anything."""

    def __init__(
        self,
        settings: Settings,
        observer: Observer,
        start_workers: Callable[[Sequence[WorkerConfig]], WorkerPool] = LocalPool,
    ) -> None:
        self.settings, self._observer, self._start_workers = settings, observer, start_workers
        self._sieve = Deduplicator()
        self._seeds_are_saved = False
        self.stop_reason = ""
        self.seconds = 0.0  # of fuzzing, once it has ended
        self.consultant: MutatorAgent | None = None
        self.shown_by: dict[Path, str] = {}  # the -w build, for this run's crashes that only it shows
        self._background_notices: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._seed_folder = settings.inputs
        self._noticed: set[str] = set()
        self._listing = self._list_seeds()
        self._dictionary: list[bytes] = []
        for spec in settings.dictionaries:
            self._dictionary += (tokens := load_dictionary(spec))
            if not tokens:
                self._notice(f"{spec}: the dictionary holds no tokens")
        check_cores(settings.workers, settings.cpu)
        for folder in (*settings.foreign, *settings.sources):
            if not folder.is_dir():
                raise UsageError(f"{folder}: no such folder")
        self.setup = try_target(settings, self._listing.files)
        self.bugs = LiveTriage(self.setup, self._background_notices.put)

    def _list_seeds(self) -> Listing:
        settings = self.settings
        if settings.inputs is None:
            if not has_inputs(settings):
                raise UsageError(f"{settings.out / settings.name}: nothing to resume; start with -i SEEDS")
            return self._list_unread_seeds()
        listing = list_seeds(settings.inputs, leave_out=settings.out)
        for note in listing.notes(settings.max_input):
            self._notice(note)
        if has_inputs(settings):
            self._notice(
                f"{settings.out / settings.name} holds a campaign: resuming it, with the seeds added"
            )
        elif not listing.files:
            self._notice(f"{settings.inputs} holds no seeds: starting from scratch")
        return listing

    def _list_unread_seeds(self) -> Listing:
        if not (folder := unread_seeds(self.settings)):
            return Listing()
        if not folder.exists():
            self._notice(f"the last run ended before it had read all of {folder}, which is gone")
            return Listing()
        self._notice(f"the last run ended before it had read all of {folder}: reading it again")
        self._seed_folder = folder
        return list_seeds(folder, leave_out=self.settings.out)

    def _notice(self, text: str, once: bool = True) -> None:
        if not once or text not in self._noticed:
            self._noticed.add(text)
            self._observer.notice(text)

    def run(self) -> None:
        try:
            self._run()
        except OSError as error:
            where = error.filename or self.settings.out
            raise RunError(f"{where}: {error.strerror}; {_RESUME}") from None

    def _run(self) -> None:
        settings = self.settings
        with contextlib.ExitStack() as stack:
            self.output = stack.enter_context(contextlib.closing(OutputWriter(settings)))
            self._plugins = PluginLoader(settings, self.output.scratch, self._notice)
            if settings.agent:
                from fuzzer.agents.mutator.loop import MutatorAgent  # slow to import

                self.consultant = MutatorAgent(settings, self.setup, self.output.folder, self._notice)
                stack.callback(self.consultant.close)
                self._enrich(self.consultant)
            if (written := settings.out / "seed_enrichment" / "dictionary.dict").is_file():
                self._dictionary += load_dictionary(written)
            self.output.describe(self.setup)
            self.output.note_unread_seeds(self._seed_folder)
            self.stats = Stats(self.output, settings.target.argv[0], [Progress()] * settings.workers)
            self._pool = stack.enter_context(contextlib.closing(self._start_workers(self._assignments())))
            stack.enter_context(_on_signals(self.stop))
            stack.callback(self.bugs.close)
            for crash in self.output.findings[FindingKind.CRASH].paths:
                self.bugs.add(crash)
            # With -f there is one input file, and it is the worker's until the worker ends.
            if not settings.target.input_file:
                self.bugs.start()
            self._supervise()
            if isinstance(error := self._pool.error, UsageError | OSError):
                raise error
            if error:
                raise RunError(f"{error}; {_RESUME}")
            self._conclude()

    def _enrich(self, consultant: "MutatorAgent") -> None:
        if self.settings.enrich and (enriched := consultant.enrich()):
            self._listing, self._seed_folder = list_seeds(enriched.corpus), enriched.corpus

    def _assignments(self) -> list[WorkerConfig]:
        settings, output = self.settings, self.output
        saved = [SeedFile(str(path), path.stat().st_size) for path in output.queue.paths]
        seeds = sorted(saved + self._listing.files, key=lambda file: file.size)
        base = secrets.randbits(48) if settings.random_seed is None else settings.random_seed
        crashes, pending_crashes, plugins = (
            output.findings[FindingKind.CRASH].paths,
            output.pending_crashes(),
            self._plugins.new(),
        )
        return [
            WorkerConfig(
                settings,
                index == 0,
                base + (index << 48),
                output.scratch / str(index),
                seeds,
                crashes,
                pending_crashes,
                self._dictionary,
                plugins,
            )
            for index in range(settings.workers)
        ]

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self._pool.stop()

    def _supervise(self) -> None:
        peers = Peers(self.settings)
        tick_at = stats_at = sync_at = 0.0
        self._found_at = 0.0
        while self._pool.running:
            for worker, report in self._pool.receive(max(tick_at - self.stats.seconds, 0)):
                self._take(worker, report)
            now = self.stats.seconds
            if now < tick_at:
                continue
            tick_at = (
                min(now + _TICK_S, self.settings.seconds or now + 1)
                if not self.stop_reason
                else now + _TICK_S
            )
            self._tick(now)
            if now >= stats_at and self.stats.best_worker.started:
                stats_at = now + min(_STATS_S, 1 + now / 10)
                self.stats.write()
            if now >= sync_at and self.stats.best_worker.started and not self.settings.repeatable:
                self._sync(peers)
                sync_at = now + max(_SYNC_S, (self.stats.seconds - now) / _SYNC_SHARE)

    def _conclude(self) -> None:
        self.stop_reason = self.stop_reason or "the executions are done"
        self.seconds = self.stats.seconds
        self.stats.sample()
        self.bugs.finish(_GROUPING_S)
        self._take_bugs()
        self._observer.update(self)
        self.stats.write()
        if self.consultant:
            self.consultant.account(self.stats.plugins())

    def _take_bugs(self) -> None:
        self.stats.bugs = len(self.bugs.bugs)
        while not self._background_notices.empty():
            self._notice(self._background_notices.get())

    def _tick(self, now: float) -> None:
        settings = self.settings
        if settings.seconds is not None and now >= settings.seconds:
            self.stop("the time is up")
        if not self.stats.best_worker.started:
            self._found_at = now
        elif settings.idle_seconds is not None and now - self._found_at > settings.idle_seconds:
            self.stop(f"nothing was found for {settings.idle_seconds:g} s")
        if self.consultant:
            self.consultant.account(self.stats.plugins())
            news = self.consultant.take_news()
            for plugin in self._plugins.new() if news else ():
                self._pool.send(plugin)
            for item in news:
                self._notice(item.text) if isinstance(item, Notice) else self._pool.send_to_main(item)
        self._take_bugs()
        self.stats.sample()
        self._observer.update(self)

    def _sync(self, peers: Peers) -> None:
        for offer in peers.new_inputs():
            if digest(offer.data) not in self.output.queue.numbers:
                self._pool.send_to_main(offer)
        for plugin in self._plugins.new():
            self._pool.send(plugin)

    def _take(self, worker: int, report: FromWorker) -> None:
        match report:
            case NewCoverage():
                self._save_find(worker, report)
            case SyncInput():
                if self._sieve.passes(SyncInput, report.novelty):
                    self._pool.send(SyncInput(report.data), but=worker)
            case PendingCrash():
                with rescue(report.data):
                    self.output.save_suspect(report.data)
            case Finding():
                self._save_finding(worker, report)
            case Progress():
                if report.is_main and report.started and not self._seeds_are_saved:
                    self._seeds_are_saved = True
                    self.output.note_unread_seeds(None)
                self.stats.workers[worker] = report
            case FrontierSnapshot():
                write_branches(self.output.folder, report.blockers)
                if self.consultant and not self.stop_reason:
                    self.consultant.consider(report, list(self.output.queue.paths))
            case Notice():
                self._notice(report.text, report.once)

    def _save_find(self, worker: int, find: NewCoverage) -> None:
        if not self._sieve.passes(NewCoverage, find.novelty) and not find.origin.is_seed:
            return
        if self.output.save_find(find, self.stats.stamp) and not find.origin.is_seed:
            self._found_at = self.stats.seconds
            self.stats.note_find(find.depth)
            self.stats.imported += bool(find.origin.label)
            self._pool.send(SyncInput(find.data), but=worker)

    def _save_finding(self, worker: int, finding: Finding) -> None:
        if not self._sieve.passes(finding.fault, finding.novelty):
            finding = dataclasses.replace(finding, fault=None)
        with rescue(finding.data):
            path = self.output.save_finding(finding, self.stats.stamp)
        if not path:
            return
        self.stats.last_seen[finding.fault] = time.time()
        if finding.fault is FindingKind.CRASH:
            self.bugs.add(path)
            if finding.build:
                self.shown_by[path] = finding.build
            self._pool.send(KnownCrash(finding.data), but=worker)
            if self.settings.until_crash:
                self.stop("a crash was found")


@contextlib.contextmanager
def _on_signals(stop: Callable[[str], None]) -> Iterator[None]:
    """The first Ctrl-C stops in good order; a second one does not wait."""

    def handle(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop(f"stopped by {signal.Signals(number).name}")

    numbers = [
        n
        for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
