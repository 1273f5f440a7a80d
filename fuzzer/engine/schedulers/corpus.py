"""The seeds that found coverage, and how much attention each deserves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuzzer.target.executor import grown
from fuzzer.target.native import Words, ffi

_PLAIN_WEIGHT, _RARITY_WEIGHT = 0.35, 0.8


@dataclass(slots=True, eq=False)
class CorpusEntry:
    data: bytes  # may be trimmed; the file in the queue never is
    digest: bytes  # of the saved input that it is, or descends from
    cost_s: float  # of one run
    depth: int = 0
    number: int = -1  # in the corpus; -1 for one that only came closer to a branch
    news: Words | None = None  # the features that it was kept for, until it has been trimmed
    visits: int = 0
    input_to_state_done: bool = False


class TokenList:
    """Byte strings laid out for C, which reads them in place."""

    def __init__(self, destination: Any) -> None:
        self._destination = destination
        self._kept: list[bytes] = []
        self._items = ffi.new("struct ff_bytes[]", 16)
        destination.count = 0

    def append(self, data: bytes) -> None:
        if len(self._kept) == len(self._items):
            larger = ffi.new("struct ff_bytes[]", 2 * len(self._kept))
            ffi.memmove(larger, self._items, ffi.sizeof(self._items))
            self._items = larger
        self._kept.append(data)
        self.replace(len(self._kept) - 1, data)
        self._destination.items, self._destination.count = self._items, len(self._kept)

    def replace(self, index: int, data: bytes) -> None:
        self._kept[index] = data
        self._items[index] = (ffi.from_buffer("uint8_t[]", data), len(data))


class Corpus:
    def __init__(self, splice_list: Any) -> None:
        self.seeds: list[CorpusEntry] = []
        self._for_splicing = TokenList(splice_list)
        # For each counter: the cheapest seed that hits it, that seed's price, and how many seeds hit it.
        self._owner = np.zeros(0, np.int32)
        self._price = np.zeros(0, np.float32)
        self._crowd = np.zeros(0, np.float32)
        self._weights: NDArray[np.float64] | None = None

    def add(self, seed: CorpusEntry, features: Words) -> None:
        seed.number = len(self.seeds)
        self.seeds.append(seed)
        self._for_splicing.append(seed.data)
        counters = features >> 3
        if len(counters) and counters[-1] >= len(self._owner):
            size = int(counters[-1]) * 5 // 4 + 1
            self._owner, self._crowd = grown(self._owner, size, -1), grown(self._crowd, size)
            self._price = grown(self._price, size, np.inf)
        self._crowd[counters] += 1
        self._claim(seed, counters)

    def shorten(self, seed: CorpusEntry, data: bytes, features: Words) -> None:
        seed.data = data
        self._for_splicing.replace(seed.number, data)
        counters = features >> 3
        self._claim(seed, counters[counters < len(self._owner)])

    def _claim(self, seed: CorpusEntry, counters: NDArray[Any]) -> None:
        price = seed.cost_s * (len(seed.data) + 8)
        cheaper = counters[price < self._price[counters]]
        self._price[cheaper], self._owner[cheaper] = price, seed.number
        self._weights = None

    def weights(self) -> NDArray[np.float64]:
        """1 or more for a *favoured* seed, the cheapest way to some counter; more if those are rare."""
        if self._weights is None:
            owned = np.flatnonzero(self._owner >= 0)
            rarity = np.bincount(self._owner[owned], 1 / np.maximum(self._crowd[owned], 1), len(self.seeds))
            self._weights = np.where(rarity > 0, 1 + _RARITY_WEIGHT * np.log1p(rarity), _PLAIN_WEIGHT)
        return self._weights
