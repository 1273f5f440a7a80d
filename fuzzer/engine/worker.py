"""One worker's loop: run the seeds, then let a bandit share the time among the stages."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile
from fuzzer.engine import blind_spots, dry_run, messages
from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import TimeShare
from fuzzer.engine.messages import Channel, FromWorker, Notice, Origin, Plugin
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.settings import Settings
from fuzzer.engine.stages import Stage
from fuzzer.engine.stages.directed import DirectedStage
from fuzzer.engine.stages.frontier import FrontierStage
from fuzzer.engine.stages.harness_mutator import HarnessMutatorStage
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.stages.mutational import MutationalStage
from fuzzer.engine.stages.plugins import PluginStage
from fuzzer.engine.stages.slow import SlowStage
from fuzzer.engine.stages.stretch import StretchStage
from fuzzer.engine.state import FuzzerState
from fuzzer.engine.turns import Turns
from fuzzer.target.executor import Executor, RunStatus
from fuzzer.target.forkserver import StoppedError
from fuzzer.target.snapshot_mode import SnapshotMode
from fuzzer.target.sources import Sources

_PROGRESS_S = 0.25
_FRONTIER_S, _FRONTIER_SHARE = 2.0, 0.01  # a frontier snapshot is sent that often, within that share of time
_UNBYPASSED_SHARE = 0.1  # of rounds, so that the code for wrong checksums is fuzzed too
# Stages that aim at faults earn nothing until they find one, so each gets at least this share of the time.
_AIMING_SHARE = 0.12
_DIRECTED_SHARE = 0.6
_PAUSED_POLL_S = 0.01
_RECHECK_ROUNDS = 2000
_SNAPSHOT_MODE_SAMPLE = 12


@dataclass(frozen=True)
class WorkerConfig:
    settings: Settings
    is_main: bool  # one worker reports the seeds and the frontier for all
    random_seed: int
    scratch: Path
    seeds: Sequence[SeedFile]
    crashes: Sequence[Path]  # saved by earlier runs
    pending_crashes: Sequence[Path]  # saved by a run that ended before confirming them
    dictionary: Sequence[bytes]
    plugins: Sequence[Plugin]
    extra_stages: Sequence[Callable[[FuzzerState], Stage]]
    closest: Sequence[bytes] = ()  # an earlier run's closest inputs, most of which are not in its queue
    number: int = 0


class Worker:
    def __init__(self, config: WorkerConfig, executor: Executor, channel: Channel) -> None:
        self._config, self._executor, self._channel = config, executor, channel
        self._state = state = FuzzerState(
            config.settings, executor, config.scratch, config.random_seed, self._report
        )
        havoc, input_to_state = Havoc(state, config.dictionary), InputToStateStage(state)
        self._mutational, self._plugins = MutationalStage(state, havoc), PluginStage(state, havoc)
        aiming = (FrontierStage(state, state.faults, havoc, input_to_state), StretchStage(state))
        self._stages: list[Stage] = [
            self._mutational,
            frontier_stage := FrontierStage(state, state.frontier, havoc, input_to_state),
            input_to_state,
            harness_mutator := HarnessMutatorStage(state),
            self._plugins,
            *aiming,
            *(extra := [make(state) for make in config.extra_stages]),
        ]
        self._custom_stages: list[Stage] = [harness_mutator, self._plugins, *extra]
        self._least_shares = {
            self._stages.index(one): TimeShare(state.clock, _AIMING_SHARE) for one in aiming
        }
        self._goals = None
        if wanted := config.settings.wanted_lines:
            from fuzzer.engine.feedback.goals import Goals

            self._goals = Goals(state.evaluator, wanted, Sources(config.settings.sources))
            self._least_shares[len(self._stages)] = TimeShare(state.clock, _DIRECTED_SHARE)
            self._stages.append(DirectedStage(state, self._goals, frontier_stage, havoc, input_to_state))
        self._turns = Turns(config.settings.in_project, config.number)
        self._slow = SlowStage(state, havoc, input_to_state)
        self._bandit = Bandit(state.rng, 0.9995, len(self._stages))
        self._snapshot_mode = SnapshotMode(
            executor, not config.settings.always_fork, lambda text: channel.send(Notice(text))
        )
        self._started, self._seed_executions = False, 0
        self._unread: deque[messages.ToWorker] = deque()
        self._progress_at = self._frontier_at = self._frontier_s = 0.0

    def run(self) -> None:
        try:
            self._send_progress()
            self._dry_run()
            for plugin in self._config.plugins:
                self._plugins.load(plugin)
            self._fuzz()
            self._slow.finish()
            self._state.evaluator.leaks.finish()
            self._send_progress(final=True)
            self._send_frontier()
        finally:
            self._plugins.close()
            self._state.evaluator.sanitizer_builds.close()

    def _dry_run(self) -> None:
        config, state = self._config, self._state
        for path in config.crashes:
            if not self._channel.stop[0]:
                state.learn_crash(path.read_bytes())
        for path in config.pending_crashes if config.is_main else ():
            self._confirm_pending(path.read_bytes())
        failed = dry_run.run_seeds(state, self._seeds())
        if self._snapshot_mode.active and (crashing := failed.get(RunStatus.CRASHED)):
            sample = [seed for seed in config.seeds if seed.path in crashing[:_SNAPSHOT_MODE_SAMPLE]]
            self._snapshot_mode.check([seed.read(config.settings.max_input) for seed in sample])
            if not self._snapshot_mode.active:  # the mode itself was to blame
                failed = dry_run.run_seeds(state, self._seeds())
        if not self._channel.stop[0]:
            dry_run.report_failures(state, failed, len(config.seeds))
            dry_run.calibrate(state)
            dry_run.recall_closest(state, config.closest)
            self._started, self._seed_executions = True, self._executor.executions
            self._send_progress()

    def _confirm_pending(self, data: bytes) -> None:
        """Confirm a crash that another worker, or an earlier run, saved and did not live to confirm."""
        self._state.evaluator.objectives.confirm_input(data, Origin("resumed"), pending=True)

    def _seeds(self) -> Iterator[SeedFile]:
        for file in self._config.seeds:
            self._await_turn()
            if self._channel.stop[0]:
                return
            yield file
            self._send_progress_if_due()

    def _fuzz(self) -> None:
        state, settings, limit, rounds = self._state, self._config.settings, math.inf, 0
        if settings.executions is not None:
            limit = (
                -(-settings.executions // settings.workers) + self._seed_executions * settings.as_libfuzzer
            )
            self._executor.limit_executions(limit)
        if settings.only_ascii:
            self._executor.allow_only_ascii()
        while not self._channel.stop[0] and self._executor.executions < limit:
            self._exchange_messages()
            self._slow.tend()
            state.evaluator.leaks.tend()
            state.evaluator.sanitizer_builds.tend(state.checksums.repair)
            state.checksums.bypass(state.random.random() > _UNBYPASSED_SHARE)
            self._run_round()
            if self._snapshot_mode.active and (rounds & (rounds - 1) == 0 or rounds % _RECHECK_ROUNDS == 0):
                self._check_snapshot_mode()
            rounds += 1
            if rounds % _RECHECK_ROUNDS == 0:
                state.evaluator.hit_counts.resync()

    def _run_round(self) -> None:
        state, shares = self._state, self._least_shares
        allowed = self._custom_stages if state.custom_mutator_only else self._stages
        ready = [arm for arm, stage in enumerate(self._stages) if stage in allowed and stage.ready()]
        if not ready:
            raise UsageError(
                "--custom-mutator-only: no custom mutator can run; it needs a seed that the target accepts, "
                "and LLVMFuzzerCustomMutator in the harness, --mutator or --grammar"
            )
        owed = [arm for arm in ready if arm in shares and shares[arm].allows(state.round_s)]
        if owed and is_on(Technique.LEAST_SHARES):
            arm = owed[0]
        else:
            arm = self._bandit.choose(ready) if is_on(Technique.BANDITS) else state.random.choice(ready)
        start, state.clock.aside_s = state.mark(), 0
        with shares[arm].spending() if arm in shares else contextlib.nullcontext():
            wins = self._stages[arm].run()
        self._bandit.reward(arm, wins, state.rounds_since(start))

    def _check_snapshot_mode(self) -> None:
        state, entries = self._state, self._state.corpus.entries
        state.checksums.bypass(False)
        sample = state.random.sample(entries, min(len(entries), _SNAPSHOT_MODE_SAMPLE))
        self._snapshot_mode.check([entry.data for entry in sample])
        state.evaluator.evaluate(Origin("recheck"))

    def _report(self, message: FromWorker) -> None:
        if self._config.settings.as_libfuzzer and isinstance(message, messages.Finding):
            self._send_progress()  # the run ends with it, and then prints its statistics
        if self._config.is_main or not (isinstance(message, messages.NewCoverage) and message.origin.is_seed):
            self._channel.send(message)

    def _await_turn(self) -> None:
        """Other messages wait, since they need the seeds to have run, and a core."""
        if not self._config.settings.takes_turns:
            return
        self._read_ahead()
        if self._turns.is_paused:
            self._send_progress()
            with self._state.clock.stopped():
                while self._turns.is_paused and not self._channel.stop[0]:
                    time.sleep(_PAUSED_POLL_S)
                    self._read_ahead()

    def _read_ahead(self) -> None:
        while message := self._channel.receive():
            self._turns.take(message) if isinstance(message, messages.Turn) else self._unread.append(message)

    def _next_message(self) -> messages.ToWorker | None:
        if not self._config.settings.takes_turns:
            return self._channel.receive()
        self._await_turn()
        return self._unread.popleft() if self._unread else None

    def _exchange_messages(self) -> None:
        while not self._channel.stop[0] and (message := self._next_message()):
            match message:
                case messages.SyncInput(data, origin):
                    _, gain = self._state.try_input(data[: self._executor.max_input], origin)
                    self._plugins.credit(origin.stage if origin else "", gain)
                case messages.KnownCrash(data):
                    self._state.learn_crash(data)
                case messages.PendingCrash(data):
                    self._confirm_pending(data)
                case Plugin():
                    self._plugins.load(message)
            self._send_progress_if_due()
        if self._send_progress_if_due() and self._progress_at > self._frontier_at:
            self._send_frontier()

    def _send_progress_if_due(self) -> bool:
        # Counting unvisited entries takes longer as the corpus grows, so the interval grows with it.
        due = time.monotonic() > self._progress_at + _PROGRESS_S + len(self._state.corpus.entries) * 1e-5
        if due:
            self._send_progress()
        return due

    def _send_progress(self, final: bool = False) -> None:
        state, executor = self._state, self._executor
        self._progress_at = time.monotonic()
        unvisited = [entry.number for entry in state.corpus.entries if not entry.visits]
        progress = messages.Progress(
            started=self._started,
            is_main=self._config.is_main,
            executions=executor.executions,
            seed_executions=self._seed_executions,
            features=state.evaluator.features,
            peak_mb=executor.server.peak_mb,
            outgrew_memory=blind_spots.outgrew_memory(state),
            slowest_s=state.evaluator.slowest_s,
            edges=state.frontier.edge_count,
            total_edges=len(executor.graph.edges),
            frontier=len(state.frontier.open),
            stability=state.evaluator.hit_counts.stability,
            scheduled=len(state.corpus.entries),
            unvisited=len(unvisited),
            unvisited_favoured=int((state.corpus.weights()[unvisited] >= 1).sum()),
            visits=self._mutational.visits,
            current=state.current.digest if state.current else b"",
            timeout_ms=executor.timeout_ms,
            plugins=self._plugins.tallies,
            checks=blind_spots.checks(state, self._snapshot_mode.active),
            warnings=tuple(blind_spots.warnings(state, final)),
        )
        self._channel.send(progress)
        reports_edges = self._config.settings.takes_turns and self._config.is_main
        if reports_edges and len(new := self._turns.new_edges(executor.graph, state.frontier.covered)):
            self._channel.send(messages.NewEdges(new.tolist()))

    def _send_frontier(self) -> None:
        if self._config.is_main:
            start = time.monotonic()
            frontier = self._state.frontier
            modules = tuple(self._executor.graph.paths)
            near_faults = tuple(dict.fromkeys(one.entry.data for one in self._state.faults.open.values()))
            self._channel.send(
                messages.FrontierSnapshot(
                    frontier.blockers(),
                    frontier.covered.tobytes(),
                    modules,
                    near_faults,
                    self._goals.outcomes() if self._goals else (),
                    tuple(self._executor.graph.graphless_paths),
                )
            )
            # The first is slow because it fills caches, so one slow snapshot does not delay the next.
            earlier_s, self._frontier_s = self._frontier_s, time.monotonic() - start
            self._frontier_at = start + max(_FRONTIER_S, min(earlier_s, self._frontier_s) / _FRONTIER_SHARE)


def work(config: WorkerConfig, channel: Channel) -> None:
    settings = config.settings
    config.scratch.mkdir(exist_ok=True)

    def notify(text: str) -> None:
        channel.send(Notice(text))

    arguments = (
        settings.target,
        config.scratch,
        settings.max_input,
        settings.other_builds,
        notify,
        None if settings.as_libfuzzer else channel.stop,
        bool(settings.wanted_lines),
    )
    with contextlib.suppress(StoppedError), Executor(*arguments) as executor:
        executor.set_timeout(settings.timeout_ms)
        if settings.as_libfuzzer:
            executor.server.allow_all_memory()
        Worker(config, executor, channel).run()
