"""The first queue: havoc on the seeds that found coverage."""

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState


class MutationalStage:
    def __init__(self, state: FuzzerState, havoc: Havoc) -> None:
        self._state, self._havoc = state, havoc
        self._queue = ThompsonScheduler(state.rng, state.corpus.weights)
        self.visits = 0

    def ready(self) -> bool:
        return True

    def run(self) -> float:
        state, start = self._state, self._state.clock.now()
        number = self._queue.pick()
        if number is None:  # the harness has rejected every input so far
            return self._havoc.run(CorpusEntry(b"", b"", 1e-5)).wins
        seed = state.corpus.seeds[number]
        wins = trim(state, seed) + self._havoc.run(seed).wins
        seed.visits += 1
        self.visits += 1
        self._queue.reward(number, wins, state.rounds_since(start))
        return wins
