"""Stages: the ways to spend a round. The worker's bandit chooses among those that are ready.

`havoc` and `trim` are not stages, but steps that several stages use.
"""

import abc
from typing import Protocol

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.state import FuzzerState


class Stage(Protocol):
    def ready(self) -> bool: ...

    def run(self) -> float:
        """Work for about one round, and return the `Gain.wins` of that work."""
        ...


class CorpusStage(abc.ABC):
    """A stage that works on one corpus entry a round, and learns which entries reward it."""

    def __init__(self, state: FuzzerState) -> None:
        self.state, self._scheduler = state, ThompsonScheduler(state.rng, state.corpus.weights)

    def ready(self) -> bool:
        return bool(self.state.corpus.entries)

    def run(self) -> float:
        start, number = self.state.mark(), self._scheduler.pick() or 0
        wins = self.fuzz(self.state.corpus.entries[number])
        self._scheduler.reward(number, wins, self.state.rounds_since(start))
        return wins

    @abc.abstractmethod
    def fuzz(self, entry: CorpusEntry) -> float:
        """Run mutants of `entry`, evaluate them, and return the wins."""
