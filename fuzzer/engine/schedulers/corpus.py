"""A worker's corpus, and how much attention each entry deserves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzer.target.arrays import grown
from fuzzer.target.features import Domain, Features
from fuzzer.target.havoc import TokenList

_PLAIN_WEIGHT, _RARITY_WEIGHT = 0.35, 0.8


@dataclass(slots=True, eq=False)
class CorpusEntry:
    data: bytes  # may be trimmed; the file in the queue never is
    digest: bytes  # of the saved input that it is, or descends from
    cost_s: float  # of one run
    depth: int = 0
    number: int = -1  # in the corpus; -1 for an input that only the frontier keeps
    new_features: Sequence[Features] = ()  # what it was kept for; emptied when it is trimmed
    visits: int = 0
    input_to_state_done: bool = False


class _TopRated:
    """For each key of one domain: the best entry that has it, that entry's price, and how many have it."""

    def __init__(self) -> None:
        self.owner = np.zeros(0, np.int32)
        self.price = np.zeros(0, np.float32)
        self.holders = np.zeros(0, np.float32)

    def count(self, features: Features) -> None:
        if len(features) and features.keys[-1] >= len(self.owner):
            size = int(features.keys[-1]) * 5 // 4 + 1
            self.owner, self.holders = grown(self.owner, size, -1), grown(self.holders, size)
            self.price = grown(self.price, size, np.inf)
        self.holders[features.keys] += 1

    def offer(self, entry: CorpusEntry, features: Features) -> None:
        """The price is the distance where there is one, and otherwise run time by size, as in AFL."""
        cost = entry.cost_s * (len(entry.data) + 8)
        prices = np.full(len(features), features.values if features.domain.minimized else cost, np.float32)
        cheaper = prices < self.price[features.keys]
        keys = features.keys[cheaper]
        self.price[keys], self.owner[keys] = prices[cheaper], entry.number


class Corpus:
    def __init__(self, splice_inputs: TokenList) -> None:
        self.entries: list[CorpusEntry] = []
        self._splice_inputs = splice_inputs
        self._top_rated: dict[Domain, _TopRated] = defaultdict(_TopRated)
        self._weights: NDArray[np.float64] | None = None

    def add(self, entry: CorpusEntry, observed: Sequence[Features]) -> None:
        entry.number, self._weights = len(self.entries), None
        self.entries.append(entry)
        self._splice_inputs.append(entry.data)
        for features in observed:
            self._top_rated[features.domain].count(features)
            self._top_rated[features.domain].offer(entry, features)

    def shorten(self, entry: CorpusEntry, data: bytes, observed: Sequence[Features]) -> None:
        entry.data, self._weights = data, None
        self._splice_inputs.replace(entry.number, data)
        for features in observed:
            table = self._top_rated[features.domain]
            table.offer(entry, features.select(features.keys < len(table.owner)))

    def weights(self) -> NDArray[np.float64]:
        """1 or more for a *favoured* entry, which is the best for some key; more if such keys are rare."""
        if self._weights is None:
            rarity = np.zeros(len(self.entries))
            for table in self._top_rated.values():
                owned = np.flatnonzero(table.owner >= 0)
                rarity += np.bincount(
                    table.owner[owned], 1 / np.maximum(table.holders[owned], 1), len(rarity)
                )
            self._weights = np.where(rarity > 0, 1 + _RARITY_WEIGHT * np.log1p(rarity), _PLAIN_WEIGHT)
        return self._weights
