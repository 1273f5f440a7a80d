"""The frontier stage: work on one frontier branch's closest input, at the bytes that move its operands."""

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.faults import FaultFrontier
from fuzzer.engine.feedback.frontier import Frontier, FrontierBranch
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.state import FuzzerState

_HOT_BYTE_RUNS, _DESCENT_RUNS = 160, 600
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
        technique = Technique.FRONTIER if isinstance(self._frontier, Frontier) else Technique.FAULT_DISTANCES
        return bool(self._frontier.open) and is_on(technique)

    def run(self) -> float:
        state, start = self._state, self._state.mark()
        number = self._scheduler.pick()
        if number is None or not (branch := self._frontier.branches[number]).untaken:
            return 0
        branch.visits += 1
        progress = (branch.improvements, len(branch.untaken))
        # Input-to-state and descent are costly, and the closest input may change on every visit. So they
        # run only on visits 1, 2, 4, 8 and so on, or once the distance has stopped falling.
        due = (
            branch.visits & (branch.visits - 1) == 0
            or start.time_s - branch.improved_at > 100 * state.round_s
        )
        if due and not branch.entry.input_to_state_done:
            wins = self._input_to_state.fuzz(branch.entry)
        elif due and branch.analysed is not branch.entry and is_on(Technique.DESCENT):
            wins = self._descend(branch)
        else:
            wins = self._havoc.run(branch.entry, branch.hot_bytes if branch.visits % 3 else ()).wins
        moved = progress != (branch.improvements, len(branch.untaken))
        self._scheduler.reward(number, wins + _CLOSER_WIN * moved, state.rounds_since(start))
        return wins

    def _descend(self, branch: FrontierBranch) -> float:
        comparisons = self._state.executor.comparisons
        entry = branch.analysed = branch.entry
        self._state.begin_round(entry, 4)
        branch.hot_bytes = comparisons.descend(entry.data, branch.site, _HOT_BYTE_RUNS, _DESCENT_RUNS)
        return self._state.evaluate("descent", entry).wins
