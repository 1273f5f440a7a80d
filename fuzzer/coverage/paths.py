"""Shortest paths through the control-flow graph. A path's length is about the number of branches on it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph, Place
from fuzzer.target.elf import NONE

# The cost of entering a node. A call through a pointer is dear, since it may go to any function of its type.
_BLOCK, _SIDE, _POINTER_CALL = 0.01, 1.0, 4.0
_ENTRY_POINTS = (b"main", b"LLVMFuzzerTestOneInput")


@dataclass(frozen=True)
class Obstacle:
    """Where covered code stops: an untaken side, or else a call or a jump at the end of a block that ran."""

    edge: int
    side: int | None

    def place(self, graph: Graph) -> Place:
        if self.side is not None:
            return graph.branch_place(int(graph.sides["branch"][self.side]))
        first, end = graph.lines["edge"].searchsorted([self.edge, self.edge + 1])
        rows = [row for row in range(first, end) if graph.lines["line"][row]]
        return line_place(graph, rows[-1]) if rows else graph.edge_place(self.edge)


class Paths:
    def __init__(self, graph: Graph) -> None:
        self._graph, named = graph, zip(graph.functions["name"].tolist(), graph.entries.tolist(), strict=True)
        self._entry_points = [entry for name, entry in named if graph.raw(name) in _ENTRY_POINTS]
        self._first, self._following = (array.astype(np.int32) for array in graph.successors())
        self._edge_count, self._nodes = len(graph.edges), len(self._first) - 1
        costs = grown(np.where(graph.side_of_edge == NONE, _BLOCK, _SIDE), self._nodes, _POINTER_CALL)
        self._costs = costs[self._following]
        self._backwards = self._matrix(self._costs).T.tocsr()

    def _matrix(self, costs: NDArray[np.float64]) -> Any:
        return csr_array((costs, self._following, self._first), shape=(self._nodes, self._nodes))

    def to(self, edges: NDArray[Any]) -> NDArray[np.float32]:
        """From each edge to the nearest of `edges`; infinite if there is no path."""
        lengths = dijkstra(self._backwards, indices=edges, min_only=True)
        return np.asarray(lengths[: self._edge_count], np.float32)

    def from_nearest(
        self, starts: list[int], covered: Bytes
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        """To each edge from the nearest of `starts`, through no `covered` edge: the length and the start."""
        if not len(starts):
            return np.full(self._edge_count, np.inf), np.full(self._edge_count, -1, np.int32)
        costs = np.where(grown(covered, self._nodes)[self._following], np.inf, self._costs)
        # No pointer can lead to a function before the code that takes its address has run.
        takers, taken = self._graph.addresses_taken()
        unset = self._graph.entries[np.setdiff1d(taken, taken[covered[takers] > 0])]
        by_pointer = slice(self._first[self._edge_count], None)
        costs[by_pointer] = np.where(np.isin(self._following[by_pointer], unset), np.inf, costs[by_pointer])
        lengths, _, nearest = dijkstra(
            self._matrix(costs), indices=starts, min_only=True, return_predecessors=True
        )
        return lengths[: self._edge_count], nearest[: self._edge_count]

    def obstacles(self, covered: Bytes) -> dict[int, Obstacle]:
        """By the uncovered nodes that come right after covered code, and entry points that never ran."""
        graph, has_run = self._graph, grown(covered, self._nodes) > 0
        sources = np.repeat(np.arange(self._nodes), np.diff(self._first))
        crossing = has_run[sources] & ~has_run[self._following]
        pairs = dict(zip(self._following[crossing].tolist(), sources[crossing].tolist(), strict=True))
        pairs |= {entry: entry for entry in self._entry_points if not has_run[entry]}
        sides = grown(graph.side_of_edge, self._nodes, NONE)
        return {
            start: Obstacle(edge, None if sides[start] == NONE else int(sides[start]))
            for start, edge in pairs.items()
        }


def stuck_calls(graph: Graph, covered: Bytes) -> NDArray[np.intp]:
    """For each row of `graph.lines`: an earlier row of its block that calls what has never returned, or -1.

    Such a callee always exits, throws or jumps, so the rest of the block has not run, though it was entered.
    """
    rows, numbers = graph.lines, dict[bytes, int]()

    def numbered(offsets: NDArray[np.uint32]) -> NDArray[np.intp]:
        distinct, inverse = np.unique(offsets, return_inverse=True)
        return np.array(
            [numbers.setdefault(graph.raw(one), len(numbers)) for one in distinct.tolist()], np.intp
        )[inverse]

    entered = np.flatnonzero(covered[rows["edge"]])
    edges, callees, names = (
        rows["edge"][entered],
        numbered(rows["name"][entered]),
        numbered(graph.functions["name"]),
    )
    owners = names[graph.functions_of(edges)]
    stuck, latest = np.full(len(rows), -1), np.full(len(entered), -1)
    while True:  # a function that calls such a one may never return either
        never_returns = np.zeros(len(numbers), bool)
        never_returns[owners] = True
        never_returns[owners[(rows["line"][entered] == 0) & (latest < 0)]] = False
        found = np.maximum.accumulate(np.where(never_returns[callees], np.arange(len(entered)), -1))
        found = np.concatenate([[-1], found])[:-1]
        found = np.where(edges[found] == edges, found, -1)
        if np.array_equal(found >= 0, latest >= 0):
            stuck[entered] = np.where(found >= 0, entered[found], -1)
            return stuck
        latest = found


def line_place(graph: Graph, row: int) -> Place:
    return Place(os.path.normpath(graph.text(graph.lines["file"][row])), int(graph.lines["line"][row]))
