"""Operand replacement, once a seed: first those at stalled branches, then those that found most edges."""

import heapq

import numpy as np

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState
from fuzzer.target.native import Bytes, ffi, lib

_MOST_PATCHES, _MOST_TINTS = 4096, 256
_ROUNDS = 4
_PADDING, _PADDING_LOSS = 32, 0.1  # bytes, and the share of a seed's counters that they may cost


class InputToStateStage:
    def __init__(self, state: FuzzerState) -> None:
        self._state = state
        self._waiting: list[tuple[int, int]] = []
        self._patches = ffi.new("struct ff_patch[]", _MOST_PATCHES)
        state.executor.c.plain_operands = not is_on(Technique.ENCODINGS)
        state.evaluator.on_seed.append(self._enqueue)

    def _enqueue(self, seed: CorpusEntry, _: Bytes, new_edges: int) -> None:
        heapq.heappush(self._waiting, (-new_edges.bit_length(), -seed.number))

    def ready(self) -> bool:
        return bool(self._waiting or self._state.frontier.untried)

    def run(self) -> float:
        if self._state.frontier.untried:
            seed = self._state.frontier.untried.pop()
        else:
            seed = self._state.corpus.seeds[-heapq.heappop(self._waiting)[1]]
        return 0 if seed.input_to_state_done else self.replace(seed)

    def _padded(self, data: bytes) -> bytes:
        """With random bytes at its end, unless the target minds.

        Trimming leaves nothing after the last byte that mattered, so the next field's operand is not in the
        input to be replaced.
        """
        state, executor = self._state, self._state.executor
        if len(data) + _PADDING > state.settings.max_input or not is_on(Technique.PADDING):
            return data
        if executor.run(data) != lib.FF_COMPLETED:
            return data
        hit, padded = executor.features() >> 3, data + state.random.randbytes(_PADDING)
        if executor.run(padded) != lib.FF_COMPLETED:
            return data
        lost = np.setdiff1d(hit, executor.features() >> 3, assume_unique=True)
        return padded if len(lost) <= _PADDING_LOSS * len(hit) else data

    def replace(self, seed: CorpusEntry) -> float:
        state, c = self._state, self._state.executor.c
        seed.input_to_state_done = True
        if is_on(Technique.CHECKSUMS):
            state.checksums.learn(seed.data)
        state.checksums.force(True)
        wins = trim(state, seed)
        data, runs = self._padded(seed.data), state.begin_round(seed, _ROUNDS)
        tints, room = min(max(runs // 8, 16), _MOST_TINTS), min(max(runs, 256), _MOST_PATCHES)
        count = lib.ff_input_to_state_patches(c, data, len(data), tints, self._patches, room)
        done = 0
        while True:
            wins += state.evaluate("operands", seed).wins
            state.checksums.force(True)
            state.begin_round(seed, _ROUNDS)
            if done == count or lib.ff_must_stop(c):
                return wins
            done += lib.ff_run_patches(c, data, len(data), self._patches + done, count - done)
            if lib.ff_must_stop(c):
                count = done
