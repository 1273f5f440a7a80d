"""A worker's state, which its stages share."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.feedback.evaluator import Evaluator, Gain
from fuzzer.engine.feedback.faults import FaultFrontier
from fuzzer.engine.feedback.frontier import Frontier
from fuzzer.engine.feedback.leaks import Leaks
from fuzzer.engine.feedback.objectives import Objectives
from fuzzer.engine.feedback.sanitizer_builds import SanitizerBuilds
from fuzzer.engine.feedback.sequences import Sequences
from fuzzer.engine.feedback.timeouts import Timeouts
from fuzzer.engine.messages import FromWorker, Origin
from fuzzer.engine.schedulers.corpus import Corpus, CorpusEntry
from fuzzer.engine.settings import Settings
from fuzzer.findings.build import Build
from fuzzer.target.executor import Executor, RunStatus
from fuzzer.target.features import Seen

# A round is one turn of one stage. It is long enough that little of it is spent in Python, and short enough
# that a new entry is soon picked up.
_ROUND_S = 0.005
_LEAST_RUNS = 48
# When finds are rare, rounds grow: by one length for each so many rounds without a find, up to this factor.
_STRETCH_ROUNDS, _MOST_STRETCH = 50, 4
_EDGE_PATIENCE = 8  # finds without a new edge only slow that growth, by this factor
# While edges are still being found, changes in hit counts are ignored: they would flood the corpus with
# near-duplicates. They count again after this many rounds without a new edge.
_EDGES_FIRST_ROUNDS = 100
_LEAST_STALL_S = 1.0
_FRESH_START_S = 5.0  # for a fresh process, besides twice the start-up of the fork server
# Besides its time, a round is charged for each failure: this for a crash, and so many time limits for a hang.
# Otherwise, once nothing wins, a seed that mostly fails would get as much time as any other.
_CRASH_CHARGE_S, _HANG_CHARGE = 0.005, 3


class Mark(NamedTuple):
    """The start of some work that a bandit will be charged for."""

    time_s: float
    crashes: int
    hangs: int


class FuzzerState:
    def __init__(
        self,
        settings: Settings,
        executor: Executor,
        scratch: Path,
        random_seed: int,
        report: Callable[[FromWorker], None],
    ) -> None:
        self.settings, self.executor, self.report = settings, executor, report
        self.rng, self.random = np.random.default_rng(random_seed), random.Random(random_seed)
        executor.havoc.seed(self.random.getrandbits(64))
        self.clock, seen = Clock(executor, settings.repeatable), Seen()
        self.corpus = Corpus(executor.havoc.splice_inputs)
        self.frontier = Frontier(executor, self.clock, seen)
        self.faults = FaultFrontier(executor, self.clock, seen)
        self.checksums = Checksums(executor, self.random, self.frontier.unwatch)
        harness, start_up_s = executor.server.is_harness, _FRESH_START_S + 2 * executor.server.start_up_s
        build = Build(settings.target.alone(harness), settings.timeout_ms, harness, False, True, start_up_s)
        sequences = Sequences(executor, self.clock, self.corpus, self.checksums)
        self.evaluator = Evaluator(
            executor,
            self.clock,
            seen,
            self.corpus,
            self.frontier,
            self.faults,
            self.checksums,
            Objectives(build, executor, self.clock, self.checksums, sequences, scratch, report),
            Timeouts(executor, seen, self.checksums, settings.timeout_ms, report),
            Leaks(build, executor, self.clock, scratch, report),
            SanitizerBuilds(settings, executor, self.clock, scratch, report),
            report,
            settings.workers > 1,
        )
        self.round_s = _ROUND_S  # the unit in which bandits are charged
        self.current: CorpusEntry | None = None
        self._found_at = self._edge_at = 0.0

    def try_input(self, data: bytes, origin: Origin | None) -> tuple[RunStatus, Gain]:
        """Run and evaluate an input that no stage made."""
        self.checksums.bypass(False)
        return self.executor.run(data), self.evaluator.evaluate(origin)

    def learn_crash(self, data: bytes) -> None:
        """Run a crash that is saved already, so that crashes like it are not saved again."""
        self.checksums.bypass(False)
        self.evaluator.evaluate(Origin("shared"))
        self.executor.restart_runner()
        with self.executor.timeout(self.settings.timeout_ms):
            if self.executor.run(data) is RunStatus.CRASHED and (fault := self.executor.last_fault):
                self.evaluator.objectives.know(fault)
                self.executor.take_events()
                self.evaluator.add_crash(data)
            self.evaluator.evaluate(Origin("shared"))

    @property
    def custom_mutator_only(self) -> bool:
        """Whether every input must come from the harness's mutator, a plugin or an extension's stage."""
        settings = self.settings
        return settings.custom_mutator_only or (
            settings.as_libfuzzer and self.executor.server.has_own_mutator
        )

    def is_idle_for(self, share: float) -> bool:
        """Whether that last share of the run has found no edge."""
        return self._edge_at <= (1 - share) * self.clock.now()

    @property
    def is_stalled(self) -> bool:
        return self.is_idle_for(0.5) and self.clock.now() - self._edge_at > _LEAST_STALL_S

    def calibrate(self) -> None:
        """Call once the seeds have run. A round is made long enough for some dozens of typical runs."""
        self._edge_at = self.clock.now()
        self.evaluator.hit_counts.set_edges_only(is_on(Technique.EDGES_FIRST))
        if costs_s := [entry.cost_s for entry in self.corpus.entries]:
            self.round_s = max(_ROUND_S, _LEAST_RUNS * float(np.median(costs_s)))

    def begin_round(self, entry: CorpusEntry, rounds: float = 1) -> int:
        """Set the executor's limits for that many rounds. Returns how many mutants of `entry` should fit."""
        self.current = entry
        if rounds == 1:
            now = self.clock.now()
            idle_s = max(now - self._found_at, (now - self._edge_at) / _EDGE_PATIENCE)
            rounds = min(1 + idle_s / self.round_s // _STRETCH_ROUNDS, _MOST_STRETCH)
        runs = max(int(rounds * self.round_s / entry.cost_s), 4)
        self.executor.limit_batches(runs)
        self.clock.allow(3 * rounds * self.round_s)
        return runs

    def evaluate(self, stage: str, parent: CorpusEntry) -> Gain:
        """Call after running mutants of `parent`. `stage` goes into the names of the files that are saved."""
        gain = self.evaluator.evaluate(Origin(stage, parent.digest), parent)
        now = self.clock.now()
        if gain.finds:
            self._found_at = now
        if gain.edges:
            self._edge_at = now
        if now - self._edge_at > _EDGES_FIRST_ROUNDS * self.round_s:
            self.evaluator.hit_counts.set_edges_only(False)
        return gain

    def mark(self) -> Mark:
        return Mark(self.clock.now(), *self.executor.failures)

    def rounds_since(self, start: Mark) -> float:
        """The cost of the work since then, for a bandit."""
        now = self.mark()
        cost_s = now.time_s - start.time_s - self.clock.aside_s
        if is_on(Technique.FAULT_CHARGES):
            cost_s += _CRASH_CHARGE_S * (now.crashes - start.crashes)
            cost_s += _HANG_CHARGE * (now.hangs - start.hangs) * self.executor.timeout_ms / 1000
        return max(cost_s / self.round_s, 0.05)
