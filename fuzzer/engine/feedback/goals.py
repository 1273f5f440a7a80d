"""Goals: the lines that --diff and --reach name, and how close each corpus entry comes to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fuzzer.coverage.patch import LineFinder
from fuzzer.coverage.paths import Paths, line_place, stuck_calls
from fuzzer.coverage.wanted import LineOutcome, Reach, WantedLine
from fuzzer.engine.feedback.evaluator import Evaluator
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.sources import Sources

# Each goal has a distance for every edge. Past these limits, neighbouring lines share a goal.
_MOST_GOALS, _MOST_DISTANCES = 128, 32 << 20


@dataclass(eq=False)
class Goal:
    lines: list[tuple[int, ...]]  # the edges of each line that it stands for
    distances: NDArray[np.float32]  # from each edge to the nearest of them
    entry_distances: list[float] = field(default_factory=list)  # by the entry's number
    closest: float = np.inf
    spent_s: float = 0.0


class Goals:
    def __init__(self, evaluator: Evaluator, wanted: Sequence[WantedLine], sources: Sources) -> None:
        self._evaluator, self._wanted, self._sources = evaluator, wanted, sources
        self._graph = evaluator.executor.graph
        self._also_ran = evaluator.executor.start_up_edges()  # and, from now on, the edges of crashes
        self._grow()
        evaluator.on_growth.append(self._grow)
        evaluator.on_entry.append(self._measure)
        evaluator.on_crash.append(self._note_crash)

    def _grow(self) -> None:
        graph = self._graph
        self._also_ran, self._paths = grown(self._also_ran, len(graph.edges)), Paths(graph)
        self._found = list(LineFinder(graph, self._sources).find(self._wanted))
        lines = list(dict.fromkeys(one.edges for one in self._found if one.edges))
        count = min(len(lines), _MOST_GOALS, max(_MOST_DISTANCES // max(len(graph.edges), 1), 1))
        parts = [lines[len(lines) * n // count : len(lines) * (n + 1) // count] for n in range(count)]
        self.all = [Goal(part, self._paths.to(np.unique(np.concatenate(part)))) for part in parts]
        for entry in self._evaluator.corpus.entries:
            self._measure(entry, self._evaluator.executor.edges(entry.data), 0)

    def _measure(self, entry: CorpusEntry, edges: Bytes, _: int) -> None:
        taken = np.flatnonzero(edges)
        for goal in self.all:
            goal.entry_distances.append(distance := float(goal.distances[taken].min(initial=np.inf)))
            goal.closest = min(goal.closest, distance)

    def _note_crash(self, edges: Bytes) -> None:
        self._also_ran[: len(edges)] |= edges

    def _has_run(self, edges: Sequence[int]) -> bool:
        return any(self._evaluator.frontier.covered[edge] or self._also_ran[edge] for edge in edges)

    def is_reached(self, goal: Goal) -> bool:
        return all(map(self._has_run, goal.lines))

    def outcomes(self) -> tuple[LineOutcome, ...]:
        graph, ran = self._graph, self._evaluator.frontier.covered | self._also_ran
        obstacles, stuck = self._paths.obstacles(ran), stuck_calls(graph, ran)
        lengths, nearest = self._paths.from_nearest(list(obstacles), ran)
        outcomes = []
        for found in self._found:
            file, line = found.wanted.file, found.wanted.line
            calls = [stuck[row] for row in found.rows if ran[graph.lines["edge"][row]]]
            if found.problem or -1 in calls:
                outcomes.append(LineOutcome(file, line, found.problem or Reach.REACHED))
            elif calls:
                outcomes.append(LineOutcome(file, line, Reach.BLOCKED, str(line_place(graph, calls[0]))))
            elif obstacle := obstacles.get(nearest[min(found.edges, key=lengths.__getitem__)]):
                side_id = None if obstacle.side is None else graph.side_id(obstacle.side)
                outcomes.append(LineOutcome(file, line, Reach.BLOCKED, str(obstacle.place(graph)), side_id))
            else:
                outcomes.append(
                    LineOutcome(file, line, Reach.NO_GRAPH if graph.graphless_paths else Reach.NO_CALLER)
                )
        return tuple(outcomes)
