"""`--grammar`: tree mutation and splicing as one more stage of a coverage-guided campaign."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages import CorpusStage
from fuzzer.engine.state import FuzzerState
from fuzzer.grammar.load import load
from fuzzer.grammar.mutation import Tree, TreeMutator
from fuzzer.grammar.rules import Grammar
from fuzzer.mutators.batch import pack

_MOST_MUTANTS = 512  # in a round: making them takes time too
_KEPT_TREES = 4096


class GrammarStage(CorpusStage):
    def __init__(self, grammar: Grammar, state: FuzzerState) -> None:
        super().__init__(state)
        self._mutator, self._start = TreeMutator(grammar, state.random), grammar.start
        self._read: Callable[[bytes], Tree] = functools.lru_cache(_KEPT_TREES)(self._mutator.read)

    def fuzz(self, entry: CorpusEntry) -> float:
        count, tree = min(self.state.begin_round(entry), _MOST_MUTANTS), self._read(entry.data)
        # One whole input in each round, for a corpus in which the grammar finds nothing.
        mutants = [self._mutator.fragment(self._start), *(self._mutator.mutate(tree) for _ in range(count))]
        self.state.begin_round(entry, 2)
        self.state.executor.run_packed(pack(dict.fromkeys(mutants)))
        return self.state.evaluate("grammar", entry).wins


class GrammarMutation(Extension):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._grammar = load(paths)

    def start(self, campaign: Campaign) -> None:
        for warning in self._grammar.warnings:
            campaign.notify(f"warning: {warning}")
        campaign.extra_stages.append(functools.partial(GrammarStage, self._grammar))
