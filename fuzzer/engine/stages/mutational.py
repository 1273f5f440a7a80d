"""The first queue: havoc on the seeds that found coverage."""

from fuzzer.engine.schedulers.corpus import Seed
from fuzzer.engine.schedulers.thompson import Queue
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import Workbench


class CoverageQueue:
    def __init__(self, bench: Workbench, havoc: Havoc) -> None:
        self._bench, self._havoc = bench, havoc
        self._queue = Queue(bench.rng, bench.corpus.weights)
        self.visits = 0

    def ready(self) -> bool:
        return True

    def run(self) -> float:
        bench, start = self._bench, self._bench.clock.now()
        number = self._queue.pick()
        if number is None:  # the harness has rejected every input so far
            return self._havoc.run(Seed(b"", b"", 1e-5)).wins
        seed = bench.corpus.seeds[number]
        wins = trim(bench, seed) + self._havoc.run(seed).wins
        seed.visits += 1
        self.visits += 1
        self._queue.reward(number, wins, bench.rounds_since(start))
        return wins
