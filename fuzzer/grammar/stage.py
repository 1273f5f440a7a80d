"""`--grammar`: tree mutation and splicing as one more stage of a coverage-guided campaign."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.engine.schedulers.corpus import Seed
from fuzzer.engine.schedulers.thompson import Queue
from fuzzer.engine.stages import Stage
from fuzzer.engine.state import Workbench
from fuzzer.grammar.load import load
from fuzzer.grammar.mutation import Tree, TreeMutator
from fuzzer.grammar.rules import Grammar
from fuzzer.mutators.batch import pack
from fuzzer.target.native import ffi, lib

STAGE = "grammar"
_MOST_MUTANTS = 512  # in a round: making them takes time too
_KEPT_TREES = 4096


def grammar_stage(paths: Sequence[Path]) -> Callable[[Workbench], Stage]:
    """Loads and checks the grammar at once, raising UsageError. A path may be a shipped grammar's name."""
    return functools.partial(GrammarStage, load(paths))


class GrammarStage:
    def __init__(self, grammar: Grammar, bench: Workbench) -> None:
        self._bench, self._start = bench, grammar.start
        self._mutator = TreeMutator(grammar, bench.random)
        self._queue = Queue(bench.rng, bench.corpus.weights)
        self._read: Callable[[bytes], Tree] = functools.lru_cache(_KEPT_TREES)(self._mutator.read)

    def ready(self) -> bool:
        return bool(self._bench.corpus.seeds)

    def _mutants(self, seed: Seed, count: int) -> list[bytes]:
        tree = self._read(seed.data)
        # One whole input in each round, for a corpus in which the grammar finds nothing.
        mutants = [self._mutator.fragment(self._start), *(self._mutator.mutate(tree) for _ in range(count))]
        return list(dict.fromkeys(mutants))

    def run(self) -> float:
        bench, start = self._bench, self._bench.clock.now()
        number = self._queue.pick() or 0
        seed = bench.corpus.seeds[number]
        packed = pack(self._mutants(seed, min(bench.begin_round(seed), _MOST_MUTANTS)))
        bench.begin_round(seed, 2)
        lib.ff_run_packed(bench.search.c, ffi.from_buffer("uint8_t[]", packed), len(packed))
        wins = bench.absorb(STAGE, seed).wins
        self._queue.reward(number, wins, bench.rounds_since(start))
        return wins
