"""The harness's own LLVMFuzzerCustomMutator and LLVMFuzzerCustomCrossOver, which run inside the target."""

from fuzzer.engine.schedulers.thompson import Queue
from fuzzer.engine.state import Workbench
from fuzzer.target.native import lib


class Custom:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._queue = Queue(bench.rng, bench.corpus.weights)

    def ready(self) -> bool:
        return bool(self._bench.search.fast.c.style & lib.FF_STYLE_MUTATOR and self._bench.corpus.seeds)

    def run(self) -> float:
        bench, start = self._bench, self._bench.clock.now()
        number = self._queue.pick() or 0
        seed = bench.corpus.seeds[number]
        lib.ff_run_custom(bench.search.c, seed.data, len(seed.data), bench.begin_round(seed))
        wins = bench.absorb("custom", seed).wins
        self._queue.reward(number, wins, bench.rounds_since(start))
        return wins
