"""The second queue: work on the closest seed of one frontier branch, at the bytes that move its operands."""

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.frontier import FrontierBranch
from fuzzer.engine.schedulers.thompson import ThompsonScheduler
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.state import FuzzerState
from fuzzer.target.native import lib

_HOT_BYTE_RUNS, _DESCENT_RUNS = 160, 600
_CLOSER_WIN = 0.3


class FrontierStage:
    def __init__(self, state: FuzzerState, havoc: Havoc, operands: InputToStateStage) -> None:
        self._state, self._havoc, self._operands = state, havoc, operands
        self._queue = ThompsonScheduler(state.rng, state.frontier.weights)

    def ready(self) -> bool:
        return bool(self._state.frontier.open) and is_on(Technique.FRONTIER)

    def run(self) -> float:
        state, start = self._state, self._state.clock.now()
        number = self._queue.pick()
        if number is None or not (goal := state.frontier.goals[number]).untaken:
            return 0
        goal.visits += 1
        progress = (goal.improvements, len(goal.untaken))
        # The costly steps come at ever longer intervals, since a seed that keeps changing would repeat them.
        due = goal.visits & (goal.visits - 1) == 0 or start - goal.improved_at > 100 * state.round_s
        if due and not goal.seed.input_to_state_done:
            wins = self._operands.replace(goal.seed)
        elif due and goal.analysed is not goal.seed and is_on(Technique.DESCENT):
            wins = self._descend(goal)
        else:
            wins = self._havoc.run(goal.seed, goal.hot_bytes if goal.visits % 3 else ()).wins
        moved = progress != (goal.improvements, len(goal.untaken))
        self._queue.reward(number, wins + _CLOSER_WIN * moved, state.rounds_since(start))
        return wins

    def _descend(self, goal: FrontierBranch) -> float:
        state = self._state
        seed = goal.analysed = goal.seed
        state.begin_round(seed, 4)
        hot = goal.hot_bytes = state.executor.hot_bytes(seed.data, goal.site, _HOT_BYTE_RUNS)
        if hot:
            lib.ff_descend(
                state.executor.c, seed.data, len(seed.data), goal.site, hot, len(hot), _DESCENT_RUNS
            )
        return state.evaluate("descent", seed).wins
