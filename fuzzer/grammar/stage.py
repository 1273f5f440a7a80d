"""`--grammar`: tree mutation and splicing as one more stage of a coverage-guided campaign."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.stages import Stage
from fuzzer.engine.state import FuzzerState
from fuzzer.grammar.load import load
from fuzzer.grammar.mutation import Tree, TreeMutator
from fuzzer.grammar.rules import Grammar
from fuzzer.mutators.batch import pack
from fuzzer.target.native import ffi, lib

STAGE = "grammar"
_MOST_MUTANTS = 512  # in a round: making them takes time too
_KEPT_TREES = 4096


def grammar_stage(paths: Sequence[Path]) -> Callable[[FuzzerState], Stage]:
    """Loads and checks the grammar at once, raising UsageError. A path may be a shipped grammar's name."""
    return functools.partial(GrammarStage, load(paths))


class GrammarStage:
    def __init__(self, grammar: Grammar, state: FuzzerState) -> None:
        self._state, self._start = state, grammar.start
        self._mutator = TreeMutator(grammar, state.random)
        self._queue = ThompsonScheduler(state.rng, state.corpus.weights)
        self._read: Callable[[bytes], Tree] = functools.lru_cache(_KEPT_TREES)(self._mutator.read)

    def ready(self) -> bool:
        return bool(self._state.corpus.seeds)

    def _mutants(self, seed: CorpusEntry, count: int) -> list[bytes]:
        tree = self._read(seed.data)
        # One whole input in each round, for a corpus in which the grammar finds nothing.
        mutants = [self._mutator.fragment(self._start), *(self._mutator.mutate(tree) for _ in range(count))]
        return list(dict.fromkeys(mutants))

    def run(self) -> float:
        state, start = self._state, self._state.clock.now()
        number = self._queue.pick() or 0
        seed = state.corpus.seeds[number]
        packed = pack(self._mutants(seed, min(state.begin_round(seed), _MOST_MUTANTS)))
        state.begin_round(seed, 2)
        lib.ff_run_packed(state.executor.c, ffi.from_buffer("uint8_t[]", packed), len(packed))
        wins = state.evaluate(STAGE, seed).wins
        self._queue.reward(number, wins, state.rounds_since(start))
        return wins
