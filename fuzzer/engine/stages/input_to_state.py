"""The input-to-state stage, as in RedQueen and AFL++'s CmpLog: put compared values into the input.

It runs once for each entry: first for the closest inputs of stalled branches, then by most new edges.
"""

import heapq

import numpy as np

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState
from fuzzer.target.arrays import Bytes
from fuzzer.target.executor import RunStatus

_ROUNDS = 4
_LEAST_PATCHES, _LEAST_COLORIZATION_RUNS, _MOST_COLORIZATION_RUNS = 256, 16, 256
_PADDING, _PADDING_LOSS = 32, 0.1  # bytes, and the share of an entry's counters that they may cost


class InputToStateStage:
    def __init__(self, state: FuzzerState) -> None:
        self._state = state
        self._waiting: list[tuple[int, int]] = []
        state.evaluator.on_entry.append(self._enqueue)

    def _enqueue(self, entry: CorpusEntry, _: Bytes, new_edges: int) -> None:
        heapq.heappush(self._waiting, (-new_edges.bit_length(), -entry.number))

    def ready(self) -> bool:
        return bool(self._waiting or self._state.frontier.untried)

    def run(self) -> float:
        if self._state.frontier.untried:
            entry = self._state.frontier.untried.pop()
        else:
            entry = self._state.corpus.entries[-heapq.heappop(self._waiting)[1]]
        return 0 if entry.input_to_state_done else self.fuzz(entry)

    def _padded(self, data: bytes) -> bytes:
        """`data` with random bytes appended, unless that loses much of its coverage.

        Trimming leaves nothing after the last byte that mattered. Without padding, the next field that the
        target would compare is not in the input, and so cannot be replaced.
        """
        executor = self._state.executor
        if len(data) + _PADDING > executor.max_input or not is_on(Technique.PADDING):
            return data
        if executor.run(data) is not RunStatus.COMPLETED:
            return data
        hit, padded = executor.hit_counts().keys, data + self._state.random.randbytes(_PADDING)
        if executor.run(padded) is not RunStatus.COMPLETED:
            return data
        lost = np.setdiff1d(hit, executor.hit_counts().keys, assume_unique=True)
        return padded if len(lost) <= _PADDING_LOSS * len(hit) else data

    def fuzz(self, entry: CorpusEntry) -> float:
        state, executor = self._state, self._state.executor
        entry.input_to_state_done = True
        if is_on(Technique.CHECKSUMS):
            state.checksums.learn(entry.data)
        state.checksums.bypass(True)
        wins = trim(state, entry)
        data, runs = self._padded(entry.data), state.begin_round(entry, _ROUNDS)
        colorization_runs = min(max(runs // 8, _LEAST_COLORIZATION_RUNS), _MOST_COLORIZATION_RUNS)
        count = executor.comparisons.plan_patches(
            data, colorization_runs, max(runs, _LEAST_PATCHES), is_on(Technique.ENCODINGS)
        )
        done = 0
        # The executor comes back early when it has a crash or many finds to hand over.
        while True:
            wins += state.evaluate("operands", entry).wins
            state.checksums.bypass(True)
            state.begin_round(entry, _ROUNDS)
            if done == count or executor.must_stop:
                return wins
            done = executor.comparisons.run_patches(data, done, count)
            if executor.must_stop:
                count = done
