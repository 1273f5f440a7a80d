"""One harness's coverage: replays its queue, and finds what keeps it from each edge that it missed."""

import contextlib
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fuzzer.coverage.paths import Paths
from fuzzer.output.layout import Setup
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph, Place
from fuzzer.target.coverage import open_executor
from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor, RunStatus

_EXAMINED_SIDES = 150  # those with most code behind them are tested for whether input decides them
_OPERANDS_A_SITE, _HOT_BYTE_RUNS, _HOT_BYTE_S = 8, 100, 0.05


class Reason(enum.Enum):
    """Why code was not reached, from the easiest to overcome."""

    BRANCH = "branch"
    SETTING = "setting"
    NO_GRAPH = "no-graph"  # unknown, since some of the target has no control-flow graph
    NO_CALLER = "no-caller"


@dataclass(frozen=True)
class Cause:
    reason: Reason
    place: Place | None = None  # of the branch
    side_id: str = ""  # empty if it is a call, and no branch


@dataclass(frozen=True)
class HarnessCoverage:
    graph: Graph
    covered: Bytes
    unstable: Bytes  # edges that differed between two runs of one input
    lengths: NDArray[np.float64]  # for each edge, of the path to it from its cause
    nearest: NDArray[np.int32]  # for each edge, the node where that path begins, or below 0
    causes: dict[int, Cause]  # by those nodes
    failed: int  # queue inputs that no longer run to their end


class _Replay:
    def __init__(self, executor: Executor) -> None:
        self._executor, self.failed = executor, 0
        self.covered = executor.start_up_edges()
        self.unstable = np.zeros_like(self.covered)
        self.first_input = np.full(len(self.covered), -1, np.int32)

    def add(self, number: int, data: bytes) -> None:
        executor = self._executor
        first = executor.all_edges(data).copy()
        self.failed += executor.last_status is not RunStatus.COMPLETED
        if len(first) > len(self.covered):
            self.covered, self.unstable = grown(self.covered, len(first)), grown(self.unstable, len(first))
            self.first_input = grown(self.first_input, len(first), -1)
        self.covered |= first
        self.first_input[(first > 0) & (self.first_input < 0)] = number
        # Code that runs once in a process, such as lazy initialisation, differs only the first time.
        if executor.accepted and not np.array_equal(first, second := executor.edges(data).copy()):
            self.unstable |= second ^ executor.edges(data)
        executor.take_events()


def _fixed_sides(
    executor: Executor, replay: _Replay, sides: Sequence[int], inputs: Sequence[bytes]
) -> set[int]:
    """Those whose operands are the same in every input, and stay so when bytes are changed."""
    graph, candidates = executor.graph, {}
    for side in sides:
        edge, site = graph.branches[graph.sides["branch"][side]][["edge", "site"]].item()
        # A call's result also has one value, until some input makes the call succeed.
        if site != NONE and not graph.tests_a_result(site):
            candidates[side] = edge, site
    sites = sorted({site for _, site in candidates.values()})
    varying = executor.comparisons.varying_sites(inputs, sites, _OPERANDS_A_SITE)
    fixed = set()
    for side, (edge, site) in candidates.items():
        if site in varying:
            continue
        executor.limit_time(_HOT_BYTE_S)
        number = replay.first_input[edge]  # below 0 if only the start-up reaches it
        if number < 0 or not executor.comparisons.hot_bytes(inputs[number], site, _HOT_BYTE_RUNS):
            fixed.add(side)
    return fixed


def replay_harness(setup: Setup, queue: Sequence[Path], closest: Sequence[bytes]) -> HarnessCoverage:
    """`closest` are the frontier's inputs. They add no coverage, but show which operands can move."""
    inputs = []
    for path in queue:
        with contextlib.suppress(OSError):
            inputs.append(path.read_bytes()[: setup.max_input])
    inputs.sort(key=len)
    with open_executor(setup.target, setup.timeout_ms, setup.other_builds, with_lines=True) as executor:
        replay, graph = _Replay(executor), executor.graph
        for number, data in enumerate(inputs):
            replay.add(number, data)
        paths = Paths(graph)
        obstacles = paths.obstacles(replay.covered)
        lengths, nearest = paths.from_nearest(list(obstacles), replay.covered)
        behind = np.bincount(nearest[nearest >= 0], graph.edges["weight"][nearest >= 0], len(nearest))
        sides = {start: one.side for start, one in obstacles.items() if one.side is not None}
        largest = sorted(sides, key=lambda start: -behind[start])[:_EXAMINED_SIDES]
        fixed = _fixed_sides(executor, replay, [sides[start] for start in largest], [*inputs, *closest])
    # A setting, or a branch of the C++ library, is the cause only where nothing else leads there.
    lesser = {start for start, side in sides.items() if side in fixed or graph.is_library_detail(side)}
    open_lengths, open_nearest = paths.from_nearest(sorted(obstacles.keys() - lesser), replay.covered)
    lengths = np.where(open_nearest >= 0, open_lengths, lengths)
    nearest = np.where(open_nearest >= 0, open_nearest, nearest)
    causes = {
        start: Cause(
            Reason.SETTING if one.side in fixed else Reason.BRANCH,
            one.place(graph),
            "" if one.side is None else graph.side_id(one.side),
        )
        for start, one in obstacles.items()
    }
    return HarnessCoverage(graph, replay.covered, replay.unstable, lengths, nearest, causes, replay.failed)
