"""Operand replacement, once a seed: first those at stalled branches, then those that found most edges."""

import heapq

import numpy as np

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.schedulers.corpus import Seed
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import Workbench
from fuzzer.target.native import Bytes, ffi, lib

_MOST_PATCHES, _MOST_TINTS = 4096, 256
_ROUNDS = 4
_PADDING, _PADDING_LOSS = 32, 0.1  # bytes, and the share of a seed's counters that they may cost


class Operands:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._waiting: list[tuple[int, int]] = []
        self._patches = ffi.new("struct ff_patch[]", _MOST_PATCHES)
        bench.search.c.plain_operands = not is_on(Technique.ENCODINGS)
        bench.intake.on_seed.append(self._enqueue)

    def _enqueue(self, seed: Seed, _: Bytes, new_edges: int) -> None:
        heapq.heappush(self._waiting, (-new_edges.bit_length(), -seed.number))

    def ready(self) -> bool:
        return bool(self._waiting or self._bench.frontier.untried)

    def run(self) -> float:
        if self._bench.frontier.untried:
            seed = self._bench.frontier.untried.pop()
        else:
            seed = self._bench.corpus.seeds[-heapq.heappop(self._waiting)[1]]
        return 0 if seed.operands_tried else self.replace(seed)

    def _padded(self, data: bytes) -> bytes:
        """With random bytes at its end, unless the target minds.

        Trimming leaves nothing after the last byte that mattered, so the next field's operand is not in the
        input to be replaced.
        """
        bench, search = self._bench, self._bench.search
        if len(data) + _PADDING > bench.settings.max_input or not is_on(Technique.PADDING):
            return data
        if search.run(data) != lib.FF_LOOK:
            return data
        hit, padded = search.features() >> 3, data + bench.random.randbytes(_PADDING)
        if search.run(padded) != lib.FF_LOOK:
            return data
        lost = np.setdiff1d(hit, search.features() >> 3, assume_unique=True)
        return padded if len(lost) <= _PADDING_LOSS * len(hit) else data

    def replace(self, seed: Seed) -> float:
        bench, c = self._bench, self._bench.search.c
        seed.operands_tried = True
        if is_on(Technique.CHECKSUMS):
            bench.checksums.learn(seed.data)
        bench.checksums.force(True)
        wins = trim(bench, seed)
        data, runs = self._padded(seed.data), bench.begin_round(seed, _ROUNDS)
        tints, room = min(max(runs // 8, 16), _MOST_TINTS), min(max(runs, 256), _MOST_PATCHES)
        count = lib.ff_operand_patches(c, data, len(data), tints, self._patches, room)
        done = 0
        while True:
            wins += bench.absorb("operands", seed).wins
            bench.checksums.force(True)
            bench.begin_round(seed, _ROUNDS)
            if done == count or lib.ff_must_stop(c):
                return wins
            done += lib.ff_run_patches(c, data, len(data), self._patches + done, count - done)
            if lib.ff_must_stop(c):
                count = done
