"""A campaign: starts the workers, saves what they find, passes it to the others, and decides when to stop."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import Notify
from fuzzer.corpus.dictionary import load_dictionary
from fuzzer.corpus.files import SeedFile, list_seeds
from fuzzer.coverage.wanted import LineOutcome, Reach
from fuzzer.engine import messages
from fuzzer.engine.campaign import preflight
from fuzzer.engine.campaign.dedup import Deduplicator
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.live_triage import Bug, LiveTriage
from fuzzer.engine.campaign.plugin_loader import PluginLoader
from fuzzer.engine.campaign.pool import LocalPool, WorkerPool
from fuzzer.engine.campaign.result import Result, SavedFinding
from fuzzer.engine.campaign.stats import Stats
from fuzzer.engine.campaign.sync import Peers
from fuzzer.engine.campaign.writer import OutputWriter, rescue
from fuzzer.engine.messages import Finding, FromWorker, NewCoverage, Progress, SyncInput
from fuzzer.engine.settings import Settings
from fuzzer.engine.stages import Stage
from fuzzer.engine.state import FuzzerState
from fuzzer.engine.worker import WorkerConfig
from fuzzer.findings.groups import Sighting, review
from fuzzer.findings.history import History, read_history, write_history
from fuzzer.findings.replayer import State, Verdict, fixed_bugs
from fuzzer.findings.reviews import is_dismissed
from fuzzer.output.frontier_file import no_graph_note, read_closest_inputs, write_branches
from fuzzer.output.layout import (
    ENRICHMENT_DICTIONARY,
    ENRICHMENT_FOLDER,
    FailOn,
    FindingKind,
    is_ours,
    read_setup,
)

_TICK_S, _STATS_S = 0.25, 5.0
_SYNC_S, _SYNC_SHARE = 2.0, 0.01  # other fuzzers' folders are read that often, within that share of the time
NO_WANTED_LINE = "no input can reach any line that --diff or --reach names"
_GROUPING_S = 10.0  # how long the result waits for crashes to be grouped into bugs
_CRASHES = (FindingKind.CRASH, FindingKind.UNCONFIRMED)
_USUAL_START_S = 2.0  # a start-up that takes longer is not counted towards -V


class Campaign:
    """Making one checks all that the user gave, and writes nothing. It installs no signal handlers."""

    def __init__(self, settings: Settings, notify: Notify, extensions: Sequence[Extension] = ()) -> None:
        self.settings, self._notify, self._extensions = settings, notify, extensions
        self.extra_stages: list[Callable[[FuzzerState], Stage]] = []  # each is pickled for the workers
        self.start_workers: Callable[[Sequence[WorkerConfig]], WorkerPool] = LocalPool
        self.stop_reason = ""
        self.wanted_lines: list[LineOutcome] = []  # as last reported
        self._pool: WorkerPool
        self._deduplicator = Deduplicator()
        self._start_up_s: float | None = None  # until the first worker's target was ready
        self._notified: set[str] = set()
        self._seed_folder, self._seeds = preflight.find_seeds(settings, self.notify)
        self._dictionary = preflight.load_dictionaries(settings, self.notify)
        self.setup = preflight.try_target(settings, self._seeds)
        self.triage = LiveTriage(self.setup)
        # For the findings of the target, and of each -w build. Taken now, as the files may be replaced later.
        unknown, target = History.of_setup(self.setup), settings.target
        self._histories: dict[int | None, History] = {
            None: unknown.shown_by(target, self.setup.modules),
            **{
                n: unknown.shown_by(target.with_program(one))
                for n, one in enumerate(settings.sanitizer_builds)
            },
        }

    def notify(self, text: str, once: bool = True) -> None:
        if not once or text not in self._notified:
            self._notified.add(text)
            self._notify(text)

    def use_seeds(self, folder: Path) -> None:
        """Start from this folder, in place of the one that the settings name."""
        self._seed_folder, self._seeds = folder, list_seeds(folder).files

    def add_seeds(self, files: Sequence[SeedFile]) -> None:
        self._seeds = [*self._seeds, *files]

    def offer(self, message: SyncInput) -> None:
        """Have an input tried. It is saved if it is new or fails."""
        self._pool.send_to_main(message)

    def give_turn(self, turn: messages.Turn) -> bool:
        """From any thread. False if the workers have not been started yet."""
        if has_workers := hasattr(self, "_pool"):
            self._pool.send(turn)
        return has_workers

    @property
    def cores(self) -> tuple[int, ...]:
        """Those that its workers were pinned to when they started; empty unless all were."""
        return self._pool.cores if isinstance(self._pool, LocalPool) else ()

    @property
    def can_reach_wanted_lines(self) -> bool:
        return any(one.state in (Reach.REACHED, Reach.BLOCKED, Reach.NO_GRAPH) for one in self.wanted_lines)

    def note_progress(self) -> None:
        """The campaign is not idle, whether or not it has found anything itself."""
        self._found_at = self.stats.seconds

    def load_new_plugins(self) -> None:
        for plugin in self._plugins.new():
            self._pool.send(plugin)

    def stop(self, reason: str) -> None:
        """Stop in good order. It may be called at any time, also from a signal handler."""
        self.stop_reason = self.stop_reason or reason
        if hasattr(self, "_pool"):
            self._pool.stop()

    def run(self) -> Result:
        try:
            with contextlib.ExitStack() as stack:
                self._start(stack)
                self._supervise()
                if isinstance(error := self._pool.error, UsageError | OSError):
                    raise error
                if error:
                    raise RunError(f"{error}{self._how_to_resume}")
                return self._conclude()
        except OSError as error:
            raise RunError(
                f"{error.filename or self.settings.out}: {error.strerror}{self._how_to_resume}"
            ) from None

    @property
    def _how_to_resume(self) -> str:
        return "" if self.settings.as_libfuzzer else "; all that was saved is intact, so resume with -i -"

    def _start(self, stack: contextlib.ExitStack) -> None:
        settings = self.settings
        self.output = stack.enter_context(contextlib.closing(OutputWriter(settings)))
        self._plugins = PluginLoader(settings, self.output.scratch, self.notify)
        for extension in self._extensions:
            extension.start(self)
            stack.callback(extension.close)
        if (written := settings.out / ENRICHMENT_FOLDER / ENRICHMENT_DICTIONARY).is_file():
            self._dictionary += load_dictionary(written)
        if not settings.as_libfuzzer:
            self._recall_findings()
        self.output.describe(self.setup)
        self.output.note_unread_seeds(self._seed_folder)
        self.stats = Stats(self.output, settings.target.argv[0], [Progress()] * settings.workers)
        self._pool = stack.enter_context(contextlib.closing(self.start_workers(self._configs())))
        if self.stop_reason:
            self._pool.stop()
        stack.callback(self.triage.close)
        # With -f there is one input file, and it is the worker's until the worker ends.
        if not settings.target.input_file:
            self.triage.start()

    def _recall_findings(self) -> None:
        """Take in what earlier runs saved. Call it while the folder still has the last run's setup."""
        saved = [(kind, path) for kind, folder in self.output.findings.items() for path in folder.paths]
        for kind, path in saved:
            if history := read_history(path):
                self._deduplicator.signatures |= set() if history.rebuilt else {(kind, history.signature)}
            elif is_ours(self.output.folder):
                write_history(path, History.of_setup(read_setup(self.output.folder)))
            self.triage.add(path)

    def _configs(self) -> list[WorkerConfig]:
        settings, output = self.settings, self.output
        saved = [SeedFile(str(path), path.stat().st_size) for path in output.queue.paths]
        seeds = sorted(saved + self._seeds, key=lambda file: file.size)
        base = secrets.randbits(48) if settings.random_seed is None else settings.random_seed
        main = WorkerConfig(
            settings,
            is_main=True,
            random_seed=base,
            scratch=output.scratch / "0",
            seeds=seeds,
            crashes=[] if settings.as_libfuzzer else list(output.findings[FindingKind.CRASH].paths),
            pending_crashes=output.pending_crashes(),
            dictionary=self._dictionary,
            plugins=self._plugins.new(),
            extra_stages=self.extra_stages,
            closest=read_closest_inputs(output.folder),
        )
        return [
            dataclasses.replace(
                main, is_main=n == 0, number=n, random_seed=base + (n << 48), scratch=output.scratch / str(n)
            )
            for n in range(settings.workers)
        ]

    def _supervise(self) -> None:
        peers, stats = Peers(self.settings), self.stats
        tick_at = stats_at = sync_at = self._found_at = 0.0
        while self._pool.running:
            for worker, message in self._pool.receive(max(tick_at - stats.seconds, 0)):
                self._handle(worker, message)
            if (now := stats.seconds) < tick_at:
                continue
            self._check_limits(now)
            tick_at = min(now + _TICK_S, math.inf if self.stop_reason else self._end_s(now))
            self._poll()
            if now >= stats_at and stats.best_worker.started:
                stats_at = now + min(_STATS_S, 1 + now / 10)
                stats.write()
            if now >= sync_at and stats.best_worker.started and not self.settings.repeatable:
                for message in peers.new_inputs():
                    if messages.digest(message.data) not in self.output.queue.numbers:
                        self.offer(message)
                self.load_new_plugins()
                sync_at = now + max(_SYNC_S, (stats.seconds - now) / _SYNC_SHARE)

    def _end_s(self, now: float) -> float:
        """When the time is up."""
        longest_s = self.settings.target.start_timeout_ms / 1000 + 2 * _USUAL_START_S
        start_up_s = min(now, longest_s) if self._start_up_s is None else self._start_up_s
        end_s = (self.settings.seconds or math.inf) + max(start_up_s - _USUAL_START_S, 0)
        return max(end_s, longest_s) if self._start_up_s is None else end_s

    def _check_limits(self, now: float) -> None:
        settings = self.settings
        if now >= self._end_s(now):
            self.stop("the time is up")
        if not self.stats.best_worker.started:
            self._found_at = now
        elif settings.stop_when_idle is not None and now - self._found_at > settings.stop_when_idle:
            self.stop(f"nothing was found for {settings.stop_when_idle:g} s")

    def _poll(self) -> None:
        self.stats.bugs = len(self.triage.bugs)
        if self.settings.stop_on_crash and self.settings.target.written and self.stats.bugs:
            self.stop("a crash was found")  # and its review has blamed the library
        if self.triage.problem:
            self.notify(self.triage.problem)
        self.stats.sample()
        for extension in self._extensions:
            extension.poll(self)

    def _handle(self, worker: int, message: FromWorker) -> None:
        match message:
            case NewCoverage():
                self._save_coverage(worker, message)
            case SyncInput() if self._deduplicator.is_new(message.novelty):
                self._pool.send(SyncInput(message.data), but=worker)
            case messages.PendingCrash():
                with rescue(message.data):
                    self.output.save_pending_crash(message.data)
            case Finding():
                self._save_finding(worker, message)
            case Progress():
                if message.is_main and message.started and self._seed_folder:
                    self._seed_folder = None
                    self.output.note_unread_seeds(None)
                self.stats.workers[worker] = message
                if self._start_up_s is None and message.checks:
                    self._start_up_s = self.stats.seconds
                for text in () if self.stop_reason else message.warnings:
                    self.notify(f"warning: {text}")
                for extension in self._extensions:
                    extension.on_progress(self)
            case messages.FrontierSnapshot():
                write_branches(
                    self.output.folder, message.blockers, message.near_faults, message.without_graph
                )
                if message.without_graph:
                    self.notify(no_graph_note(message.without_graph))
                self.wanted_lines = list(message.wanted_lines)
                if self.wanted_lines and not self.can_reach_wanted_lines and not self.settings.in_project:
                    self.notify(f"warning: {NO_WANTED_LINE}")
                for extension in self._extensions:
                    extension.on_frontier(self, message)
            case messages.NewEdges():
                for extension in self._extensions:
                    extension.on_edges(self, message.numbers)
            case messages.Notice():
                self.notify(message.text, message.once)

    def _save_coverage(self, worker: int, find: NewCoverage) -> None:
        if not self._deduplicator.is_new(find.novelty) and not find.origin.is_seed:
            return
        if self.output.save_find(find, self.stats.stamp) and not find.origin.is_seed:
            self._found_at = self.stats.seconds
            self.stats.note_find(find.depth)
            self.stats.imported += bool(find.origin.label)
            self._pool.send(SyncInput(find.data), but=worker)
            for extension in self._extensions:
                extension.on_find(self, find)

    def _save_finding(self, worker: int, finding: Finding) -> None:
        if finding.kind and not self._deduplicator.is_new_finding(finding):
            finding = dataclasses.replace(finding, kind=None)
        with rescue(finding.data):
            path = self.output.save_finding(finding, self.stats.stamp)
        if path:
            self.stats.last_seen[finding.kind] = time.time()
            write_history(
                path, dataclasses.replace(self._histories[finding.build], signature=finding.signature)
            )
        for extension in self._extensions if finding.kind else ():
            extension.on_finding(self, finding)
        if not path:
            return
        if not self.settings.as_libfuzzer:
            self.triage.add(path)
        if finding.kind is FindingKind.CRASH and finding.build is None:
            self._pool.send(messages.KnownCrash(finding.data), but=worker)
        is_crash = FailOn(findings=True).includes(path) and finding.kind in _CRASHES
        if self.settings.stop_on_crash and is_crash and not self.settings.target.written:
            self.stop("a crash was found")

    def _describe(self, path: Path, suspects: list[list[Sighting]]) -> SavedFinding:
        if verdict := self.triage.verdicts.get(path):
            command = verdict.sightings[0].reproduce if verdict.sightings else verdict.reproduce
            own = [one for one in suspects if any(seen.path == path for seen in one)]
            dismissed = bool(own) and all(is_dismissed(review(members)) for members in own)
            return SavedFinding(path, command, bool(verdict.sightings), verdict.state, verdict.why, dismissed)
        history = read_history(path) or History.of_setup(self.setup)
        return SavedFinding(path, Verdict(path, State.FAILS, history).reproduce, False, None)

    def _conclude(self) -> Result:
        self.stop_reason = self.stop_reason or "the executions are done"
        stats, seconds = self.stats, self.stats.seconds
        self.triage.finish(_GROUPING_S + 3 * (self._start_up_s or 0))
        self._poll()
        stats.write()
        warnings = [text for worker in stats.workers for text in worker.warnings]
        if not (has_fuzzed := any(worker.started for worker in stats.workers)):
            warnings.append("it stopped before all the seeds had run, so nothing was fuzzed")
        if self.wanted_lines and not self.can_reach_wanted_lines and not self.settings.in_project:
            warnings.append(NO_WANTED_LINE)
        suspects = self.triage.suspects
        findings = {
            kind: [self._describe(path, suspects) for path in saved.paths]
            for kind, saved in self.output.findings.items()
        }
        return Result(
            self.stop_reason,
            seconds,
            stats.executions,
            stats.best_worker,
            len(self.output.queue.paths),
            list(map(Bug.of, self.triage.bugs)),
            list(map(Bug.of, self.triage.exits)),
            fixed_bugs(self.triage.verdicts.values()),
            findings,
            stats.plugins(),
            next((worker.checks for worker in stats.workers if worker.checks), None),
            list(dict.fromkeys(warnings)),
            self.wanted_lines,
            has_fuzzed,
            list(map(Bug.of, suspects)),
        )
