"""What a worker's stages work with."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.feedback.evaluator import Evaluator, Gain
from fuzzer.engine.feedback.frontier import Frontier
from fuzzer.engine.feedback.objectives import Objectives
from fuzzer.engine.messages import FromWorker, Origin
from fuzzer.engine.schedulers.corpus import Corpus, CorpusEntry
from fuzzer.engine.settings import Settings
from fuzzer.target.executor import Executor

# A round is long enough that Python's part in it is small, and short enough to follow the finds.
_ROUND_S = 0.005
_LEAST_RUNS = 48
# Once finds are rare there is nothing to follow, and a round lasts up to this many times as long.
_MOST_STRETCH, _STRETCH_ROUNDS = 4, 50
_EDGE_PATIENCE = 8  # new hit counts alone keep rounds short for this many times as long
# While edges come easily, new hit counts only flood the corpus. They count once so many rounds find no edge.
_EDGES_FIRST_ROUNDS = 100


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
        self.rng = np.random.default_rng(random_seed)
        self.random = random.Random(random_seed)
        executor.c.havoc.random.state = self.random.getrandbits(64)
        self.clock = Clock(executor.c, settings.repeatable)
        self.corpus = Corpus(executor.c.havoc.corpus)
        self.frontier = Frontier(executor, self.clock)
        self.checksums = Checksums(executor, self.random, self.frontier.unwatch)
        faults = Objectives(settings, executor, self.clock, scratch, report)
        self.evaluator = Evaluator(
            executor,
            self.clock,
            self.corpus,
            self.frontier,
            self.checksums,
            faults,
            report,
            settings.workers > 1,
        )
        self.round_s = _ROUND_S  # the unit in which bandits are charged
        self.current: CorpusEntry | None = None
        self._found_at = self._edge_at = 0.0

    def calibrate(self) -> None:
        """Fit the length of rounds to the seeds."""
        seeds = self.corpus.seeds
        self._edge_at = self.clock.now()
        self.evaluator.heed_counts(not is_on(Technique.EDGES_FIRST))
        if seeds:
            self.round_s = max(_ROUND_S, _LEAST_RUNS * float(np.median([seed.cost_s for seed in seeds])))

    def begin_round(self, seed: CorpusEntry, rounds: float = 1) -> int:
        """Returns how many of the seed's mutants fit in the time."""
        self.current = seed
        if rounds == 1:
            now = self.clock.now()
            idle_s = max(now - self._found_at, (now - self._edge_at) / _EDGE_PATIENCE)
            rounds = min(1 + idle_s / self.round_s // _STRETCH_ROUNDS, _MOST_STRETCH)
        runs = max(int(rounds * self.round_s / seed.cost_s), 4)
        self.executor.c.batch_limit = runs
        self.clock.allow(3 * rounds * self.round_s)
        return runs

    def evaluate(self, stage: str, parent: CorpusEntry) -> Gain:
        gain = self.evaluator.evaluate(Origin(stage, parent.digest), parent)
        now = self.clock.now()
        if gain.finds:
            self._found_at = now
        if gain.edges:
            self._edge_at = now
        if now - self._edge_at > _EDGES_FIRST_ROUNDS * self.round_s:
            self.evaluator.heed_counts(True)
        return gain

    def rounds_since(self, start: float) -> float:
        return max((self.clock.now() - start) / self.round_s, 0.05)
