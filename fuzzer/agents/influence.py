"""What decides a branch: the input, the harness's settings, or the machine. Found out by changing bytes."""

import ctypes
import enum
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzer.agents.analyzer import Analyzer, ResolvedBlocker
from fuzzer.target.arrays import Bytes
from fuzzer.target.cfg import Graph
from fuzzer.target.elf import NONE

_HOT_BYTE_RUNS, _HOT_BYTE_S = 300, 0.05
_CHECKS_TRIED = 4  # of the last comparisons before a call returned
_LIBC = ctypes.CDLL("libc.so.6")
_LIBC_PARSERS = re.compile(
    r"(__isoc\d+_)?(v?[sf]scanf|strto\w+|ato[filq]+|str(c?spn|r?chr|str|casestr|pbrk|ptime|tok(_r)?)|mem(r?chr|mem)"
    r"|regexec|fnmatch|iconv|inet_[ap]ton|mb\w+)"
)
_RUNTIME = re.compile(r"__(cxa|[almt]san|ubsan|ff|clang)_|_Z(n[wa]|d[la]|N?K?St)|_Unwind_")


class Decider(enum.Enum):
    INPUT = enum.auto()
    UNKNOWN = enum.auto()  # such as state that other inputs may set
    SETTING = enum.auto()  # the same in every input, whatever bytes are changed
    MACHINE = enum.auto()  # such as a failed allocation


@dataclass(frozen=True)
class Influence:
    decider: Decider
    # If the branch tests a call's result: the comparison inside the call that input last decided,
    failed_site: int | None = None
    foreign_call: str = ""  # or the function, in a library without instrumentation, that gave the value


class InfluenceFinder:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._known: dict[str, tuple[bytes, Influence]] = {}

    @property
    def _graph(self) -> Graph:
        return self._analyzer.executor.graph

    def of(self, resolved: ResolvedBlocker) -> Influence:
        """SETTING only means that this input's bytes do not move it. The caller looks at the other inputs."""
        blocker = resolved.blocker
        if (known := self._known.get(blocker.id)) is None or known[0] != blocker.input:
            known = self._known[blocker.id] = blocker.input, self._examine(resolved)
        return known[1]

    def _is_hot(self, data: bytes, site: int) -> bool:
        return bool(self._analyzer.hot_bytes(data, site, _HOT_BYTE_RUNS, _HOT_BYTE_S))

    def _examine(self, resolved: ResolvedBlocker) -> Influence:
        graph, data = self._graph, resolved.blocker.input
        edges = self._analyzer.executor.edges(data).copy()
        reached = next((edge for edge in resolved.branch_edges if edges[edge]), resolved.branch_edges[0])
        is_hot = any(self._is_hot(data, site) for site in resolved.sites)
        tests_result = any(map(graph.tests_a_result, resolved.sites))
        # Without a traced comparison it tests pointers, and only "not null" is something to work for.
        if not resolved.sites and resolved.blocker.wanted not in ("!=", "true", "false"):
            return Influence(Decider.MACHINE)
        if tests_result or (not resolved.sites and graph.callee_names(reached)):
            names = self._calls_before(reached, edges, data, resolved.sites)
            if found := self._inside_call(data, resolved.sites, names):
                return found
            if not is_hot and names and all(self._is_system(name) for name in names):
                return Influence(Decider.MACHINE)
        if is_hot:
            return Influence(Decider.INPUT)
        return Influence(Decider.SETTING if resolved.sites else Decider.UNKNOWN)

    def _calls_before(self, edge: int, ran: Bytes, data: bytes, sites: list[int]) -> list[str]:
        """What the block calls; or, if nothing, the nearest blocks before it that ran and do.

        A block before it that tests another value has used up its call's result.
        """
        graph, blocks = self._graph, [edge]
        first, following = graph.successors()
        for _ in range(4):
            called = (name for block in blocks for name in graph.callee_names(block))
            if names := [name for name in called if not _RUNTIME.match(name) or name.startswith("_Zn")]:
                tested = graph.branches["site"][np.isin(graph.branches["edge"], blocks)]
                values = self._values(data, tested[tested != NONE].tolist())
                return names if not values or values & self._values(data, sites) else []
            before = np.searchsorted(first, np.flatnonzero(np.isin(following, blocks)), "right") - 1
            own = (one for one in before.tolist() if one < len(ran) and ran[one])
            blocks = [one for one in own if graph.function_of(one) == graph.function_of(edge)]
        return []

    def _values(self, data: bytes, sites: list[int]) -> set[bytes]:
        compared = self._analyzer.executor.comparisons.operands(data, 255, sites) if sites else ()
        return {one.left[:4] for _, one in compared}

    @staticmethod
    def _is_system(name: str) -> bool:
        return bool(_RUNTIME.match(name) or hasattr(_LIBC, name)) and not _LIBC_PARSERS.fullmatch(name)

    def _foreign(self, names: list[str]) -> str:
        """One of them that may read the input where we cannot watch it."""
        own = self._graph.functions_by_name()
        return next(
            (one for one in names if one[0] != "*" and one not in own and not self._is_system(one)), ""
        )

    def _inside_call(self, data: bytes, sites: list[int], names: list[str]) -> Influence | None:
        graph = self._graph
        order = self._analyzer.executor.comparisons.trace(data, 255)["site"].copy()
        if len(own := np.flatnonzero(np.isin(order, sites))):
            order = order[: own[-1]]
        inside = order[np.isin(graph.site_functions()[order], self._callees(names))]
        tried = 0
        for site in dict.fromkeys(inside[::-1].tolist()):
            if not len(branches := graph.branches[graph.branches["site"] == site]):
                continue
            if self._is_hot(data, site):
                return Influence(Decider.INPUT, site)
            if graph.tests_a_result(site) and (
                name := self._foreign(graph.callee_names(int(branches["edge"][0])))
            ):
                return Influence(Decider.INPUT, site, name)
            if (tried := tried + 1) == _CHECKS_TRIED:
                break
        return Influence(Decider.INPUT, None, name) if (name := self._foreign(names)) else None

    def _callees(self, names: list[str]) -> NDArray[np.intp]:
        """The functions that these calls can lead to."""
        graph = self._graph
        if any(name.startswith("*") for name in names):
            return np.arange(len(graph.functions))
        by_name, (callers, callees) = graph.functions_by_name(), graph.calls()
        owners = graph.functions_of(callers)
        found = np.array([function for name in names for function in by_name.get(name, ())], np.intp)
        while len(more := np.union1d(found, callees[np.isin(owners, found)])) > len(found):
            found = more
        return found


def branch_at(graph: Graph, site: int | None) -> int | None:
    """The branch that the comparison decides."""
    return None if site is None else int(np.flatnonzero(graph.branches["site"] == site)[0])
