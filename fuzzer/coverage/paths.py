"""Shortest paths through the control-flow graph. A path's length is about the number of branches on it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph
from fuzzer.target.elf import NONE

# The cost of entering a node. A call through a pointer is dear, since it may go to any function of its type.
_BLOCK, _SIDE, _POINTER_CALL = 0.01, 1.0, 4.0


class Paths:
    def __init__(self, graph: Graph) -> None:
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
        self, starts: NDArray[Any], avoided: Bytes
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        """To each edge from the nearest of `starts`, through no `avoided` edge: the length and the start."""
        if not len(starts):
            return np.full(self._edge_count, np.inf), np.full(self._edge_count, -1, np.int32)
        costs = np.where(grown(avoided, self._nodes)[self._following], np.inf, self._costs)
        lengths, _, nearest = dijkstra(
            self._matrix(costs), indices=starts, min_only=True, return_predecessors=True
        )
        return lengths[: self._edge_count], nearest[: self._edge_count]


def untaken_sides(graph: Graph, covered: Bytes) -> NDArray[np.intp]:
    """The sides that were never taken, of branches that were reached."""
    reached = covered[graph.branches["edge"][graph.sides["branch"]]] > 0
    return np.flatnonzero(reached & (covered[graph.sides["edge"]] == 0))
