"""Learning which of a seed's bytes are lengths, so that havoc can keep them right."""

from fuzzer.engine.corpus import Seed
from fuzzer.engine.native import ffi, lib
from fuzzer.engine.workbench import Workbench

_LEAST_RUNS, _MOST_RUNS = 48, 256


class Lengths:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._studied = self._fruitful = 0

    def learn(self, seed: Seed) -> None:
        """In a format that has none, ever fewer seeds are studied."""
        bench = self._bench
        if bench.random.random() * self._studied > 4 * (self._fruitful + 1):
            return
        effort = min(max(bench.begin_round(seed, 0.5), _LEAST_RUNS), _MOST_RUNS)
        found = ffi.new("struct ff_length[]", lib.FF_MAX_LENGTHS)
        count = lib.ff_learn_lengths(bench.search.c, seed.data, len(seed.data), effort, found)
        seed.lengths = ffi.buffer(found, count * ffi.sizeof("struct ff_length"))[:]
        self._studied += 1
        self._fruitful += count > 0
