"""The harness's own LLVMFuzzerCustomMutator and LLVMFuzzerCustomCrossOver, which run inside the target."""

from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.state import FuzzerState
from fuzzer.target.native import lib


class HarnessMutatorStage:
    def __init__(self, state: FuzzerState) -> None:
        self._state = state
        self._queue = ThompsonScheduler(state.rng, state.corpus.weights)

    def ready(self) -> bool:
        return bool(self._state.executor.fast.c.style & lib.FF_STYLE_MUTATOR and self._state.corpus.seeds)

    def run(self) -> float:
        state, start = self._state, self._state.clock.now()
        number = self._queue.pick() or 0
        seed = state.corpus.seeds[number]
        lib.ff_run_custom(state.executor.c, seed.data, len(seed.data), state.begin_round(seed))
        wins = state.evaluate("custom", seed).wins
        self._queue.reward(number, wins, state.rounds_since(start))
        return wins
