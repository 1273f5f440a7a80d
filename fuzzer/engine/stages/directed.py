"""The directed stage: work on the inputs and the frontier branches that are closest to a goal."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.stages.frontier import FrontierStage
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.input_to_state import InputToStateStage
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState

if TYPE_CHECKING:  # it loads scipy, which an undirected campaign does without
    from fuzzer.engine.feedback.goals import Goal, Goals

# A choice that is one branch further from the goal is this much less likely. The shortest path in the graph
# may be impossible, so some rounds look further afield.
_FALLS = (0.05, 0.3, 0.7)
_BRANCH_SHARE = 0.35  # of the rounds; the others take a corpus entry
_REACHED_COST = 4  # a goal that is still to be reached gets this many times the time of one that has been


class DirectedStage:
    def __init__(
        self,
        state: FuzzerState,
        goals: "Goals",
        frontier_stage: FrontierStage,
        havoc: Havoc,
        input_to_state: InputToStateStage,
    ) -> None:
        self._state, self._goals, self._frontier_stage = state, goals, frontier_stage
        self._havoc, self._input_to_state = havoc, input_to_state

    def _in_sight(self) -> "list[Goal]":
        return [goal for goal in self._goals.all if math.isfinite(goal.closest)]

    def ready(self) -> bool:
        return bool(self._in_sight())

    def run(self) -> float:
        state, start = self._state, self._state.mark()
        goal = min(self._in_sight(), key=lambda goal: goal.spent_s)
        is_reached = self._goals.is_reached(goal)
        on_branch = not is_reached and state.random.random() < _BRANCH_SHARE
        wins = self._fuzz_branch(goal) if on_branch else self._fuzz_entry(goal)
        goal.spent_s += state.rounds_since(start) * state.round_s * (_REACHED_COST if is_reached else 1)
        return wins

    def _choose(self, distances: NDArray[np.floating], visits: list[int]) -> int:
        """Close ones are likelier, and so are those that have had few rounds."""
        fall = self._state.random.choice(_FALLS)
        # Many candidates at one distance must not outweigh a few that are closer.
        steps = np.round(np.minimum(distances - distances.min(), 200)).astype(int)
        weights = 1 / (1 + np.array(visits, float)) ** 2
        weights *= fall**steps / np.bincount(steps, weights)[steps] * np.isfinite(distances)
        return int(self._state.rng.choice(len(weights), p=weights / weights.sum()))

    def _fuzz_branch(self, goal: "Goal") -> float:
        state = self._state
        pairs = [(branch, side) for branch in state.frontier.open.values() for side in branch.untaken]
        distances = goal.distances[state.executor.graph.sides["edge"][[side for _, side in pairs]]]
        if not np.isfinite(distances).any():
            return self._fuzz_entry(goal)
        chosen = self._choose(distances, [branch.visits for branch, _ in pairs])
        return self._frontier_stage.fuzz(pairs[chosen][0])

    def _fuzz_entry(self, goal: "Goal") -> float:
        entries = self._state.corpus.entries
        entry = entries[self._choose(np.array(goal.entry_distances), [entry.visits for entry in entries])]
        entry.visits += 1
        is_closest = goal.entry_distances[entry.number] < goal.closest + 0.5
        if is_closest and not entry.input_to_state_done and self._state.random.random() < 0.25:
            return self._input_to_state.fuzz(entry)
        return trim(self._state, entry) + self._havoc.run(entry).wins
