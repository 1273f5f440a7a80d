"""The slow stage: verifies late inputs, and fuzzes the code that only slow inputs reach.

A bandit would starve it, since each of its runs costs as much as thousands of others. It has a share of the
time instead, which grows when the other stages have stopped finding edges.
"""

import statistics
import time

from fuzzer.engine.clock import TimeShare
from fuzzer.engine.feedback.timeouts import TIMEOUT_FACTOR, Late
from fuzzer.engine.messages import Notice
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.state import FuzzerState

_SHARE, _STALLED_SHARE, _ALLOWANCE_S = 0.025, 0.35, 1.0
# For late inputs with nothing new, among which a hang may hide. The second is for a stall with no hang yet.
_SAMPLE_SHARE, _STALLED_SAMPLE_SHARE = 0.015, 0.1
_RUNS_A_ROUND, _LONGEST_ROUND_S = 4, 0.4
_FINISH_S = 2.5
_RUNS_A_TURN = 50  # about what input-to-state takes
# The working limit is raised for good if slow inputs alone hit that many counters, and half the corpus's.
_LEAST_TO_RAISE = 30


class SlowStage:
    def __init__(self, state: FuzzerState, havoc: Havoc, input_to_state: InputToStateStage) -> None:
        self._state, self._havoc, self._input_to_state = state, havoc, input_to_state
        self._timeouts = state.evaluator.timeouts
        self._time = TimeShare(state.clock, _SHARE, _ALLOWANCE_S)
        self._sampling = TimeShare(state.clock, _SAMPLE_SHARE, _ALLOWANCE_S / 4)

    def tend(self) -> None:
        """Call between rounds."""
        timeouts, stalled = self._timeouts, self._state.is_stalled
        self._time.share = _STALLED_SHARE if stalled else _SHARE
        self._sampling.share = _STALLED_SAMPLE_SHARE if stalled and not timeouts.hangs else _SAMPLE_SHARE
        if self._time.allows() and timeouts.novel:
            with self._time.spending():
                self._verify(timeouts.novel.popleft())
        elif timeouts.samples and self._sampling.allows():
            with self._sampling.spending():
                self._verify(timeouts.samples.pop())
        elif timeouts.slow and self._time.allows() and not self._state.custom_mutator_only:
            entry = min((one.entry for one in timeouts.slow), key=lambda one: (one.visits + 1) * one.cost_s)
            if stalled or self._time.allows(_RUNS_A_TURN * entry.cost_s):
                with self._time.spending():
                    self._fuzz(entry)

    def finish(self) -> None:
        """Before a campaign says that it met no hang, try the late inputs that still wait, for a moment."""
        timeouts = self._timeouts
        last_start = time.monotonic() + _FINISH_S
        if not self._state.settings.as_libfuzzer:  # which overruns its time, too, to see an input out
            last_start -= timeouts.hang_limit_ms / 1000
        with self._state.executor.ignoring_stop():
            while (
                (timeouts.novel or timeouts.samples) and not timeouts.hangs and time.monotonic() < last_start
            ):
                self._verify(timeouts.novel.popleft() if timeouts.novel else timeouts.samples.pop())

    def _verify(self, late: Late) -> None:
        state = self._state
        state.checksums.bypass(False)
        with state.executor.timeout(self._timeouts.hang_limit_ms):
            self._timeouts.verify(late)
            had_events = state.executor.has_events
            state.evaluator.evaluate(late.origin)
        if had_events:
            self._settle()

    def _fuzz(self, entry: CorpusEntry) -> None:
        state, timeouts, cost_s = self._state, self._timeouts, entry.cost_s
        limit_ms = min(int(TIMEOUT_FACTOR * 1000 * cost_s), timeouts.hang_limit_ms)
        usual_s, state.round_s = (
            state.round_s,
            max(min(_RUNS_A_ROUND * cost_s, _LONGEST_ROUND_S), state.round_s),
        )
        entry.visits += 1
        with state.executor.timeout(limit_ms):
            self._havoc.run(entry) if entry.input_to_state_done else self._input_to_state.fuzz(entry)
        state.round_s, entry.cost_s = usual_s, cost_s
        self._settle()

    def _settle(self) -> None:
        state, timeouts = self._state, self._timeouts
        state.evaluator.hit_counts.resync()  # so that a fast input with the same coverage is still a find
        slow_only, covered = timeouts.slow_share()
        if slow_only < max(_LEAST_TO_RAISE, covered / 2):
            return
        entries, timeouts.slow = [one.entry for one in timeouts.slow], []
        timeouts.set_working_limit(TIMEOUT_FACTOR * 1000 * statistics.median(one.cost_s for one in entries))
        state.report(
            Notice(f"much of the code is slow, so the working limit is now {timeouts.working_limit_ms} ms")
        )
        for entry in entries:
            state.try_input(entry.data, None)
