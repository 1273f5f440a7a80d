"""The second queue: work on the closest seed of one frontier branch, at the bytes that move its operands."""

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.frontier import Goal
from fuzzer.engine.schedulers.thompson import Queue
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import Operands
from fuzzer.engine.state import Workbench
from fuzzer.target.native import lib

_HOT_BYTE_RUNS, _DESCENT_RUNS = 160, 600
_CLOSER_WIN = 0.3


class FrontierQueue:
    def __init__(self, bench: Workbench, havoc: Havoc, operands: Operands) -> None:
        self._bench, self._havoc, self._operands = bench, havoc, operands
        self._queue = Queue(bench.rng, bench.frontier.weights)

    def ready(self) -> bool:
        return bool(self._bench.frontier.open) and is_on(Technique.FRONTIER)

    def run(self) -> float:
        bench, start = self._bench, self._bench.clock.now()
        number = self._queue.pick()
        if number is None or not (goal := bench.frontier.goals[number]).untaken:
            return 0
        goal.visits += 1
        progress = (goal.improvements, len(goal.untaken))
        # The costly steps come at ever longer intervals, since a seed that keeps changing would repeat them.
        due = goal.visits & (goal.visits - 1) == 0 or start - goal.improved_at > 100 * bench.round_s
        if due and not goal.seed.operands_tried:
            wins = self._operands.replace(goal.seed)
        elif due and goal.analysed is not goal.seed and is_on(Technique.DESCENT):
            wins = self._descend(goal)
        else:
            wins = self._havoc.run(goal.seed, goal.hot_bytes if goal.visits % 3 else ()).wins
        moved = progress != (goal.improvements, len(goal.untaken))
        self._queue.reward(number, wins + _CLOSER_WIN * moved, bench.rounds_since(start))
        return wins

    def _descend(self, goal: Goal) -> float:
        bench = self._bench
        seed = goal.analysed = goal.seed
        bench.begin_round(seed, 4)
        hot = goal.hot_bytes = bench.search.hot_bytes(seed.data, goal.site, _HOT_BYTE_RUNS)
        if hot:
            lib.ff_descend(bench.search.c, seed.data, len(seed.data), goal.site, hot, len(hot), _DESCENT_RUNS)
        return bench.absorb("descent", seed).wins
