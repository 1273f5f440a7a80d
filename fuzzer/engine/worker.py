"""One worker's loop: run the seeds, then let a bandit share the time among the stages."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.messages import (
    Find,
    KnownCrash,
    Notice,
    Offer,
    Order,
    Origin,
    Plugin,
    Progress,
    Report,
    Survey,
    Suspect,
)
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.settings import Settings
from fuzzer.engine.stages import Stage
from fuzzer.engine.stages.frontier import FrontierQueue
from fuzzer.engine.stages.harness_mutator import Custom
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import Operands
from fuzzer.engine.stages.mutational import CoverageQueue
from fuzzer.engine.stages.plugins import Plugins
from fuzzer.engine.state import Workbench
from fuzzer.target.executor import Search
from fuzzer.target.native import ffi, lib
from fuzzer.target.snapshot_mode import Reentry

_PROGRESS_S = 0.25
_SURVEY_S, _SURVEY_SHARE = 2.0, 0.01
_TIMEOUT_FACTOR, _LEAST_TIMEOUT_MS = 5, 20
_UNFORCED_SHARE = 0.1  # of rounds, so that the paths for wrong checksums are fuzzed too
_FORGET_ROUNDS = 2000
_REENTRY_SAMPLE = 12
_FALLBACK_SEED = b"hello"


class Link(Protocol):
    """A worker's connection to its campaign."""

    stop: memoryview  # one byte, not 0 once the worker should stop

    def send(self, report: Report) -> None: ...

    def receive(self) -> Order | None: ...


@dataclass(frozen=True)
class Assignment:
    settings: Settings
    leads: bool  # one worker speaks for the seeds and the frontier
    random_seed: int
    scratch: Path
    seeds: Sequence[SeedFile]
    crashes: Sequence[Path]  # saved by earlier runs
    suspects: Sequence[Path]  # saved by a run that ended before confirming them
    dictionary: Sequence[bytes]
    plugins: Sequence[Plugin]


class Worker:
    def __init__(self, assignment: Assignment, search: Search, link: Link) -> None:
        self._assignment, self._settings, self._search, self._link = (
            assignment,
            assignment.settings,
            search,
            link,
        )
        self._bench = bench = Workbench(
            self._settings, search, assignment.scratch, assignment.random_seed, self._report
        )
        havoc, operands = Havoc(bench, assignment.dictionary), Operands(bench)
        self._coverage_queue, self._plugins = CoverageQueue(bench, havoc), Plugins(bench, havoc)
        self._stages: list[Stage] = [
            self._coverage_queue,
            FrontierQueue(bench, havoc, operands),
            operands,
            Custom(bench),
            self._plugins,
            *(make(bench) for make in self._settings.extra_stages),
        ]
        self._bandit = Bandit(bench.rng, 0.9995)
        for _ in self._stages:
            self._bandit.add()
        self._reentry = Reentry(search, not self._settings.always_fork, lambda text: link.send(Notice(text)))
        self._started = False
        self._progress_at = self._survey_at = 0.0

    def run(self) -> None:
        bench, c = self._bench, self._search.c
        try:
            self._run_seeds()
            for plugin in self._assignment.plugins:
                self._plugins.load(plugin)
            if (total := self._settings.executions) is not None:
                c.execution_limit = -(-total // self._settings.workers)
            rounds = 0
            while not self._link.stop[0] and c.executions < c.execution_limit:
                self._keep_in_touch()
                bench.checksums.force(bench.random.random() > _UNFORCED_SHARE)
                ready = [arm for arm, stage in enumerate(self._stages) if stage.ready()]
                arm = self._bandit.choose(ready) if is_on(Technique.BANDITS) else bench.random.choice(ready)
                start = bench.clock.now()
                self._bandit.reward(arm, self._stages[arm].run(), bench.rounds_since(start))
                if self._reentry.active and (rounds & (rounds - 1) == 0 or rounds % _FORGET_ROUNDS == 0):
                    self._check_reentry()
                rounds += 1
                if rounds % _FORGET_ROUNDS == 0:
                    bench.intake.forget_unkept()
            self._send_progress()
            self._send_survey()
        finally:
            self._plugins.close()

    def _report(self, report: Report) -> None:
        if self._assignment.leads or not (isinstance(report, Find) and report.origin.is_seed):
            self._link.send(report)

    def _check_reentry(self) -> None:
        bench, seeds = self._bench, self._bench.corpus.seeds
        bench.checksums.force(False)
        self._reentry.check(
            [seed.data for seed in bench.random.sample(seeds, min(len(seeds), _REENTRY_SAMPLE))]
        )
        bench.intake.absorb(Origin("recheck"))

    def _try(self, data: bytes, origin: Origin | None) -> int:
        self._bench.checksums.force(False)
        outcome = self._search.run(data)
        gain = self._bench.intake.absorb(origin)
        self._plugins.credit(origin.stage if origin else "", gain)
        return outcome

    def _learn_crash(self, data: bytes) -> None:
        """Run a crash that is saved already, so that its like is not saved again."""
        self._bench.checksums.force(False)
        self._bench.intake.absorb(Origin("shared"))
        if self._search.run(data) == lib.FF_CRASHED:
            self._search.take_events()
            self._bench.intake.close_sides_of_crash(data)
        self._bench.intake.absorb(Origin("shared"))

    def _run_seeds(self) -> None:
        assignment, settings = self._assignment, self._settings
        self._search.set_timeout(settings.timeout_ms)
        for path in assignment.crashes:
            if not self._link.stop[0]:
                self._learn_crash(path.read_bytes())
        for path in assignment.suspects if assignment.leads else ():
            self._bench.intake.settle(path.read_bytes())
        failed: dict[int, list[str]] = {lib.FF_CRASHED: [], lib.FF_HUNG: [], lib.FF_OUT_OF_MEMORY: []}
        for file in assignment.seeds:
            if self._link.stop[0]:
                return
            if (data := _read(file, settings.max_input, self._link.send)) is None:
                continue
            origin = Origin(label=f"orig:{os.path.basename(file.path)}")
            outcome = self._try(data, origin)
            if outcome in failed:
                failed[outcome].append(file.path)
            else:
                self._report(Find(data, origin, 0))  # kept even if it adds nothing; a repeat is ignored
            self._send_progress_if_due()
        self._judge_seeds(failed)
        if not self._bench.corpus.seeds:
            self._try(_FALLBACK_SEED, Origin(label="orig:none"))
        self._bench.calibrate()
        if settings.measure_timeout and not settings.repeatable:
            slowest_ms = max((seed.cost_s for seed in self._bench.corpus.seeds), default=0) * 1000
            self._search.set_timeout(
                min(max(int(slowest_ms * _TIMEOUT_FACTOR), _LEAST_TIMEOUT_MS), settings.timeout_ms)
            )
        self._started = True
        self._send_progress()

    def _judge_seeds(self, failed: dict[int, list[str]]) -> None:
        target, total = self._settings.target, len(self._assignment.seeds)
        problems = {
            lib.FF_CRASHED: ("crash the target", ""),
            lib.FF_HUNG: (f"take over {self._settings.timeout_ms} ms", ", or raise -t"),
            lib.FF_OUT_OF_MEMORY: (f"need over {target.limit_mb} MB", ", or raise -m"),
        }
        none_left = sum(map(len, failed.values())) == total
        for outcome, paths in failed.items():
            problem, remedy = problems[outcome]
            if paths and none_left:
                command = target.reproduce(paths[0], self._search.fast.is_harness)
                count = "all" if len(paths) == total else f"no seed runs: {len(paths)} of"
                where = self._settings.inputs or self._settings.out
                raise UsageError(
                    f"{where}: {count} {total} seeds {problem}; run `{command}` to see why{remedy}"
                )
            if paths and self._assignment.leads:
                self._link.send(
                    Notice(f"{len(paths)} of {total} seeds {problem} and are left out, such as {paths[0]}")
                )

    def _keep_in_touch(self) -> None:
        while not self._link.stop[0] and (order := self._link.receive()):
            match order:
                case Offer():
                    self._try(order.data[: self._settings.max_input], order.origin)
                case KnownCrash():
                    self._learn_crash(order.data)
                case Suspect():
                    self._bench.intake.settle(order.data)
                case Plugin():
                    self._plugins.load(order)
            self._send_progress_if_due()
        if self._send_progress_if_due() and self._progress_at > self._survey_at:
            self._send_survey()

    def _send_progress_if_due(self) -> bool:
        due = time.monotonic() > self._progress_at + _PROGRESS_S + len(self._bench.corpus.seeds) * 1e-5
        if due:
            self._send_progress()
        return due

    def _send_progress(self) -> None:
        bench, c = self._bench, self._search.c
        self._progress_at = time.monotonic()
        unvisited = [seed.number for seed in bench.corpus.seeds if not seed.visits]
        progress = Progress(
            started=self._started,
            leads=self._assignment.leads,
            executions=c.executions,
            edges=bench.frontier.edge_count,
            total_edges=len(self._search.graph.edges),
            frontier=len(bench.frontier.open),
            stability=bench.intake.stability,
            scheduled=len(bench.corpus.seeds),
            unvisited=len(unvisited),
            unvisited_favoured=int((bench.corpus.weights()[unvisited] >= 1).sum()),
            visits=self._coverage_queue.visits,
            current=bench.current.digest if bench.current else b"",
            timeout_ms=self._search.fast.c.timeout_ms,
            crashes=c.fault_counts[lib.FF_EVENT_CRASH],
            plugins={name: dataclasses.replace(tally) for name, tally in self._plugins.tallies.items()},
        )
        self._link.send(progress)

    def _send_survey(self) -> None:
        if not self._assignment.leads:
            return
        start, frontier = time.monotonic(), self._bench.frontier
        self._link.send(
            Survey(frontier.blockers(), frontier.covered.tobytes(), tuple(self._search.graph.paths))
        )
        self._survey_at = start + max(_SURVEY_S, (time.monotonic() - start) / _SURVEY_SHARE)


def _read(file: SeedFile, limit: int, send: Callable[[Report], None]) -> bytes | None:
    try:
        return file.read(limit)
    except OSError as error:
        send(Notice(f"skipped {file.path} ({error.strerror})"))
        return None


def work(assignment: Assignment, link: Link) -> None:
    settings = assignment.settings
    assignment.scratch.mkdir(exist_ok=True)

    def notify(text: str) -> None:
        link.send(Notice(text))

    with Search(
        settings.target, assignment.scratch, settings.max_input, settings.other_builds, notify
    ) as search:
        stop = ffi.from_buffer("uint8_t[]", link.stop)
        for executor in search.executors:
            executor.c.interrupt = stop
        Worker(assignment, search, link).run()
