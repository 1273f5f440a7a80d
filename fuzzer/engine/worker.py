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
    FromWorker,
    FrontierSnapshot,
    KnownCrash,
    NewCoverage,
    Notice,
    Origin,
    PendingCrash,
    Plugin,
    Progress,
    SyncInput,
    ToWorker,
)
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.settings import Settings
from fuzzer.engine.stages import Stage
from fuzzer.engine.stages.frontier import FrontierStage
from fuzzer.engine.stages.harness_mutator import HarnessMutatorStage
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.stages.mutational import MutationalStage
from fuzzer.engine.stages.plugins import PluginStage
from fuzzer.engine.state import FuzzerState
from fuzzer.target.executor import Executor
from fuzzer.target.native import ffi, lib
from fuzzer.target.snapshot_mode import SnapshotMode

_PROGRESS_S = 0.25
_SURVEY_S, _SURVEY_SHARE = 2.0, 0.01
_TIMEOUT_FACTOR, _LEAST_TIMEOUT_MS = 5, 20
_UNFORCED_SHARE = 0.1  # of rounds, so that the paths for wrong checksums are fuzzed too
_FORGET_ROUNDS = 2000
_REENTRY_SAMPLE = 12
_FALLBACK_SEED = b"hello"


class Channel(Protocol):
    """A worker's connection to its campaign."""

    stop: memoryview  # one byte, not 0 once the worker should stop

    def send(self, report: FromWorker) -> None: ...

    def receive(self) -> ToWorker | None: ...


@dataclass(frozen=True)
class WorkerConfig:
    settings: Settings
    is_main: bool  # one worker speaks for the seeds and the frontier
    random_seed: int
    scratch: Path
    seeds: Sequence[SeedFile]
    crashes: Sequence[Path]  # saved by earlier runs
    pending_crashes: Sequence[Path]  # saved by a run that ended before confirming them
    dictionary: Sequence[bytes]
    plugins: Sequence[Plugin]


class Worker:
    def __init__(self, config: WorkerConfig, executor: Executor, channel: Channel) -> None:
        self._config, self._settings, self._executor, self._channel = (
            config,
            config.settings,
            executor,
            channel,
        )
        self._state = state = FuzzerState(
            self._settings, executor, config.scratch, config.random_seed, self._report
        )
        havoc, operands = Havoc(state, config.dictionary), InputToStateStage(state)
        self._coverage_queue, self._plugins = MutationalStage(state, havoc), PluginStage(state, havoc)
        self._stages: list[Stage] = [
            self._coverage_queue,
            FrontierStage(state, havoc, operands),
            operands,
            HarnessMutatorStage(state),
            self._plugins,
            *(make(state) for make in self._settings.extra_stages),
        ]
        self._bandit = Bandit(state.rng, 0.9995)
        for _ in self._stages:
            self._bandit.add()
        self._snapshot_mode = SnapshotMode(
            executor, not self._settings.always_fork, lambda text: channel.send(Notice(text))
        )
        self._started = False
        self._progress_at = self._survey_at = 0.0

    def run(self) -> None:
        state, c = self._state, self._executor.c
        try:
            self._run_seeds()
            for plugin in self._config.plugins:
                self._plugins.load(plugin)
            if (total := self._settings.executions) is not None:
                c.execution_limit = -(-total // self._settings.workers)
            rounds = 0
            while not self._channel.stop[0] and c.executions < c.execution_limit:
                self._keep_in_touch()
                state.checksums.force(state.random.random() > _UNFORCED_SHARE)
                ready = [arm for arm, stage in enumerate(self._stages) if stage.ready()]
                arm = self._bandit.choose(ready) if is_on(Technique.BANDITS) else state.random.choice(ready)
                start = state.clock.now()
                self._bandit.reward(arm, self._stages[arm].run(), state.rounds_since(start))
                if self._snapshot_mode.active and (
                    rounds & (rounds - 1) == 0 or rounds % _FORGET_ROUNDS == 0
                ):
                    self._check_snapshot_mode()
                rounds += 1
                if rounds % _FORGET_ROUNDS == 0:
                    state.evaluator.forget_unkept()
            self._send_progress()
            self._send_survey()
        finally:
            self._plugins.close()

    def _report(self, report: FromWorker) -> None:
        if self._config.is_main or not (isinstance(report, NewCoverage) and report.origin.is_seed):
            self._channel.send(report)

    def _check_snapshot_mode(self) -> None:
        state, seeds = self._state, self._state.corpus.seeds
        state.checksums.force(False)
        self._snapshot_mode.check(
            [seed.data for seed in state.random.sample(seeds, min(len(seeds), _REENTRY_SAMPLE))]
        )
        state.evaluator.evaluate(Origin("recheck"))

    def _try(self, data: bytes, origin: Origin | None) -> int:
        self._state.checksums.force(False)
        outcome = self._executor.run(data)
        gain = self._state.evaluator.evaluate(origin)
        self._plugins.credit(origin.stage if origin else "", gain)
        return outcome

    def _learn_crash(self, data: bytes) -> None:
        """Run a crash that is saved already, so that its like is not saved again."""
        self._state.checksums.force(False)
        self._state.evaluator.evaluate(Origin("shared"))
        if self._executor.run(data) == lib.FF_CRASHED:
            self._executor.take_events()
            self._state.evaluator.close_sides_of_crash(data)
        self._state.evaluator.evaluate(Origin("shared"))

    def _run_seeds(self) -> None:
        config, settings = self._config, self._settings
        self._executor.set_timeout(settings.timeout_ms)
        for path in config.crashes:
            if not self._channel.stop[0]:
                self._learn_crash(path.read_bytes())
        for path in config.pending_crashes if config.is_main else ():
            self._state.evaluator.settle(path.read_bytes())
        failed: dict[int, list[str]] = {lib.FF_CRASHED: [], lib.FF_HUNG: [], lib.FF_OUT_OF_MEMORY: []}
        for file in config.seeds:
            if self._channel.stop[0]:
                return
            if (data := _read(file, settings.max_input, self._channel.send)) is None:
                continue
            origin = Origin(label=f"orig:{os.path.basename(file.path)}")
            outcome = self._try(data, origin)
            if outcome in failed:
                failed[outcome].append(file.path)
            else:
                self._report(
                    NewCoverage(data, origin, 0)
                )  # kept even if it adds nothing; a repeat is ignored
            self._send_progress_if_due()
        self._judge_seeds(failed)
        if not self._state.corpus.seeds:
            self._try(_FALLBACK_SEED, Origin(label="orig:none"))
        self._state.calibrate()
        if settings.measure_timeout and not settings.repeatable:
            slowest_ms = max((seed.cost_s for seed in self._state.corpus.seeds), default=0) * 1000
            self._executor.set_timeout(
                min(max(int(slowest_ms * _TIMEOUT_FACTOR), _LEAST_TIMEOUT_MS), settings.timeout_ms)
            )
        self._started = True
        self._send_progress()

    def _judge_seeds(self, failed: dict[int, list[str]]) -> None:
        target, total = self._settings.target, len(self._config.seeds)
        problems = {
            lib.FF_CRASHED: ("crash the target", ""),
            lib.FF_HUNG: (f"take over {self._settings.timeout_ms} ms", ", or raise -t"),
            lib.FF_OUT_OF_MEMORY: (f"need over {target.limit_mb} MB", ", or raise -m"),
        }
        none_left = sum(map(len, failed.values())) == total
        for outcome, paths in failed.items():
            problem, remedy = problems[outcome]
            if paths and none_left:
                command = target.reproduce(paths[0], self._executor.fast.is_harness)
                count = "all" if len(paths) == total else f"no seed runs: {len(paths)} of"
                where = self._settings.inputs or self._settings.out
                raise UsageError(
                    f"{where}: {count} {total} seeds {problem}; run `{command}` to see why{remedy}"
                )
            if paths and self._config.is_main:
                self._channel.send(
                    Notice(f"{len(paths)} of {total} seeds {problem} and are left out, such as {paths[0]}")
                )

    def _keep_in_touch(self) -> None:
        while not self._channel.stop[0] and (order := self._channel.receive()):
            match order:
                case SyncInput():
                    self._try(order.data[: self._settings.max_input], order.origin)
                case KnownCrash():
                    self._learn_crash(order.data)
                case PendingCrash():
                    self._state.evaluator.settle(order.data)
                case Plugin():
                    self._plugins.load(order)
            self._send_progress_if_due()
        if self._send_progress_if_due() and self._progress_at > self._survey_at:
            self._send_survey()

    def _send_progress_if_due(self) -> bool:
        due = time.monotonic() > self._progress_at + _PROGRESS_S + len(self._state.corpus.seeds) * 1e-5
        if due:
            self._send_progress()
        return due

    def _send_progress(self) -> None:
        state, c = self._state, self._executor.c
        self._progress_at = time.monotonic()
        unvisited = [seed.number for seed in state.corpus.seeds if not seed.visits]
        progress = Progress(
            started=self._started,
            is_main=self._config.is_main,
            executions=c.executions,
            edges=state.frontier.edge_count,
            total_edges=len(self._executor.graph.edges),
            frontier=len(state.frontier.open),
            stability=state.evaluator.stability,
            scheduled=len(state.corpus.seeds),
            unvisited=len(unvisited),
            unvisited_favoured=int((state.corpus.weights()[unvisited] >= 1).sum()),
            visits=self._coverage_queue.visits,
            current=state.current.digest if state.current else b"",
            timeout_ms=self._executor.fast.c.timeout_ms,
            crashes=c.fault_counts[lib.FF_EVENT_CRASH],
            plugins={name: dataclasses.replace(tally) for name, tally in self._plugins.tallies.items()},
        )
        self._channel.send(progress)

    def _send_survey(self) -> None:
        if not self._config.is_main:
            return
        start, frontier = time.monotonic(), self._state.frontier
        self._channel.send(
            FrontierSnapshot(
                frontier.blockers(), frontier.covered.tobytes(), tuple(self._executor.graph.paths)
            )
        )
        self._survey_at = start + max(_SURVEY_S, (time.monotonic() - start) / _SURVEY_SHARE)


def _read(file: SeedFile, limit: int, send: Callable[[FromWorker], None]) -> bytes | None:
    try:
        return file.read(limit)
    except OSError as error:
        send(Notice(f"skipped {file.path} ({error.strerror})"))
        return None


def work(config: WorkerConfig, channel: Channel) -> None:
    settings = config.settings
    config.scratch.mkdir(exist_ok=True)

    def notify(text: str) -> None:
        channel.send(Notice(text))

    with Executor(
        settings.target, config.scratch, settings.max_input, settings.other_builds, notify
    ) as executor:
        stop = ffi.from_buffer("uint8_t[]", channel.stop)
        for server in executor.servers:
            server.c.interrupt = stop
        Worker(config, executor, channel).run()
