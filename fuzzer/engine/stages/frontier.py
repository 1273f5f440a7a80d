"""The frontier stage: work on one frontier branch's closest input, at the bytes that move its operands."""

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.faults import FaultFrontier
from fuzzer.engine.feedback.frontier import Frontier, FrontierBranch
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.state import FuzzerState
from fuzzer.target.elf import NONE

_HOT_BYTE_RUNS, _DESCENT_RUNS = 160, 600
_IDLE_SHARE = 0.1
_CLOSER_WIN = 0.3  # rewards a branch within this stage, but not the stage itself


class FrontierStage:
    """`frontier` is that of the branches, or that of the faults."""

    def __init__(
        self,
        state: FuzzerState,
        frontier: Frontier | FaultFrontier,
        havoc: Havoc,
        input_to_state: InputToStateStage,
    ) -> None:
        self._state, self._frontier, self._havoc, self._input_to_state = (
            state,
            frontier,
            havoc,
            input_to_state,
        )
        self._scheduler = ThompsonScheduler(state.rng, frontier.weights)

    def ready(self) -> bool:
        if isinstance(self._frontier, FaultFrontier):
            return bool(self._frontier.open)
        # While other stages still find edges, they find more of them, and more bugs, than this one would.
        return (
            bool(self._frontier.open) and self._state.is_idle_for(_IDLE_SHARE) and is_on(Technique.FRONTIER)
        )

    def run(self) -> float:
        state, start = self._state, self._state.mark()
        number = self._scheduler.pick()
        if number is None or not (branch := self._frontier.branches[number]).untaken:
            return 0
        progress = (branch.improvements, len(branch.untaken))
        wins = self.fuzz(branch)
        moved = progress != (branch.improvements, len(branch.untaken))
        self._scheduler.reward(number, wins + _CLOSER_WIN * moved, state.rounds_since(start))
        return wins

    def fuzz(self, branch: FrontierBranch) -> float:
        state = self._state
        branch.visits += 1
        # Input-to-state and descent are costly, and the closest input may change on every visit. So they
        # run only on visits 1, 2, 4, 8 and so on, or once the distance has stopped falling.
        due = (
            branch.visits & (branch.visits - 1) == 0
            or state.clock.now() - branch.improved_at > 100 * state.round_s
        )
        has_distance = branch.site != NONE
        can_descend = (
            due and has_distance and branch.analysed is not branch.entry and is_on(Technique.DESCENT)
        )
        # They take turns, or a closest input that keeps changing would get only input-to-state.
        descends_first = can_descend and branch.visits.bit_length() % 2 == 0
        if due and not branch.entry.input_to_state_done and not descends_first:
            return self._input_to_state.fuzz(branch.entry)
        if can_descend:
            return self._descend(branch)
        return self._havoc.run(branch.entry, branch.hot_bytes if branch.visits % 3 else ()).wins

    def _descend(self, branch: FrontierBranch) -> float:
        comparisons = self._state.executor.comparisons
        entry = branch.analysed = branch.entry
        self._state.begin_round(entry, 4)
        branch.hot_bytes = comparisons.descend(entry.data, branch.site, _HOT_BYTE_RUNS, _DESCENT_RUNS)
        return self._state.evaluate("descent", entry).wins
