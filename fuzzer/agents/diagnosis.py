"""Why a campaign is stuck: how much uncovered code lies behind its input, and how much beyond its harness.

As in `fuzzer coverage`, each uncovered block is put down to the nearest place where covered code stops.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzer.agents.analyzer import Analyzer, sample_of
from fuzzer.agents.influence import Decider, Influence, InfluenceFinder, branch_at
from fuzzer.coverage.paths import Paths
from fuzzer.engine.messages import FrontierSnapshot
from fuzzer.output.frontier_file import Blocker
from fuzzer.target.arrays import Bytes, Words
from fuzzer.target.cfg import Graph, Place
from fuzzer.target.sources import is_system_file

_EXAMINED = 80  # branches, those with most code behind them
_LEAST_BEHIND = 12  # instructions; less is mostly the handling of an error
_OPERANDS_A_SITE = 8
_UNRUN_DISCOUNT = 4
# What an agent that called a branch impossible says that it needs.
_NEEDS = {"harness": Decider.SETTING, "generator": Decider.UNKNOWN, "": Decider.MACHINE}


@dataclass(frozen=True)
class Branch:
    """Untaken sides that input decides, and that have one cause. The first has most code behind it."""

    sides: list[Blocker]
    influence: Influence

    @property
    def instructions(self) -> int:
        return round(sum(side.share for side in self.sides))


@dataclass(frozen=True)
class Function:
    """One that has never run."""

    name: str  # mangled
    place: Place | None  # None if it is not linked into the target
    instructions: int
    blocked_at: Place | None = None


@dataclass(frozen=True)
class Diagnosis:
    covered_instructions: int
    branches: list[Branch]
    behind_input: int  # instructions
    reachable: list[Function]  # by other inputs
    beyond_harness: int
    unreachable: list[Function]  # exported, and needing another harness; the largest first
    settings: list[Blocker]


class Diagnoser:
    def __init__(self, analyzer: Analyzer, is_harness: bool, in_archives: Mapping[str, int]) -> None:
        """`in_archives` has the sizes of the library's functions, whether they were linked or not."""
        self._analyzer, self._is_harness, self._in_archives = analyzer, is_harness, in_archives
        self._influences = InfluenceFinder(analyzer)

    def _examine(
        self, blockers: Sequence[Blocker], queue: Sequence[Path], impossible: Mapping[str, str]
    ) -> dict[Blocker, Influence]:
        analyzer, executor = self._analyzer, self._analyzer.executor
        found = {one: Influence(_NEEDS[impossible[one.id]]) for one in blockers if one.id in impossible}
        resolved = [analyzer.locate(one) for one in blockers if one not in found]
        found |= {one.blocker: self._influences.of(one) for one in resolved}
        # That an operand varies across the queue does not show that bytes can move it, but it is no setting.
        unmoved = [one for one in resolved if found[one.blocker].decider is Decider.SETTING]
        sites = sorted({site for one in unmoved for site in one.sites})
        inputs = sample_of(queue, executor.max_input)
        varying = executor.comparisons.varying_sites(inputs, sites, _OPERANDS_A_SITE)
        executor.take_events()
        return found | {one.blocker: Influence(Decider.UNKNOWN) for one in unmoved if varying & {*one.sites}}

    def diagnose(
        self,
        snapshot: FrontierSnapshot,
        queue: Sequence[Path],
        covered: Bytes,
        elsewhere: Collection[int],
        ran_elsewhere: set[str],
        impossible: Mapping[str, str],
    ) -> Diagnosis:
        """`elsewhere` are the shared numbers of all harnesses' edges. `ran_elsewhere` gains our functions.

        `impossible` has, for sides that an agent has given up, the task that it named.
        """
        graph = self._analyzer.executor.graph
        ran_elsewhere |= graph.functions_run(covered)
        gaps = _Gaps(graph, covered, covered | self._analyzer.covered(elsewhere))
        wanted = {line.branch for line in snapshot.wanted_lines}

        def rank(sides: list[Blocker]) -> tuple[bool, float]:
            return any(one.id in wanted for one in sides), sum(one.share for one in sides)

        largest = sorted(gaps.by_branch(snapshot.blockers), key=rank, reverse=True)[:_EXAMINED]
        cases = {next((one for one in sides if one.id in impossible), sides[0]): sides for sides in largest}
        influences = self._examine(list(cases), queue, impossible)
        deciders = gaps.deciders({one.id: influences[lead].decider for lead in cases for one in cases[lead]})

        def behind(decider: Decider, weights: Words) -> int:
            sums = gaps.sums(weights).items()
            return sum(size for start, size in sums if size >= _LEAST_BEHIND and deciders[start] is decider)

        harness = graph.entry_file() if self._is_harness else ""
        in_library = gaps.unseen * ~graph.edges_in(harness.__eq__)
        reachable, unreachable = gaps.functions(deciders, harness)
        known = graph.functions_by_name().keys() | ran_elsewhere
        unlinked = [
            Function(name, None, size) for name, size in self._in_archives.items() if name not in known
        ]
        # With no graph, nothing says what input could reach. Code in a function that has run is likeliest.
        graphless = gaps.unseen * graph.is_graphless
        has_run = np.repeat(covered[graph.entries] > 0, graph.functions["edges"])
        guessed = int(graphless[has_run].sum()) + int(graphless[~has_run].sum()) // _UNRUN_DISCOUNT
        uncalled = int(in_library[gaps.nearest < 0].sum()) + sum(one.instructions for one in unlinked)
        return Diagnosis(
            int(graph.edges["weight"][covered > 0].sum()),
            _by_cause(graph, cases, influences),
            behind(Decider.INPUT, gaps.unseen) + behind(Decider.UNKNOWN, gaps.unseen) // 2 + guessed,
            sorted(reachable, key=lambda one: -one.instructions),
            behind(Decider.SETTING, in_library) + uncalled,
            sorted([*unreachable, *unlinked], key=lambda one: -one.instructions),
            [lead for lead in cases if influences[lead].decider is Decider.SETTING],
        )


class _Gaps:
    """The uncovered code, by the *start* of the nearest path to it from covered code."""

    def __init__(self, graph: Graph, covered: Bytes, anywhere: Bytes) -> None:
        """What another harness has covered, as `anywhere` says, is worth nothing."""
        self._graph, self._anywhere, paths = graph, anywhere, Paths(graph)
        self.unseen: Words = (
            graph.unseen_weights(anywhere) * (anywhere == 0) * ~graph.edges_in(is_system_file)
        )
        self._obstacles = paths.obstacles(covered)
        _, self.nearest = paths.from_nearest(list(self._obstacles), covered)
        sides = ((start, one.side) for start, one in self._obstacles.items())
        self._side_ids = {start: graph.side_id(side) for start, side in sides if side is not None}

    def sums(self, weights: Words) -> dict[int, int]:
        sums = np.bincount(self.nearest[self.nearest >= 0], weights[self.nearest >= 0])
        return {start: int(sums[start]) for start in np.flatnonzero(sums).tolist()}

    def by_branch(self, blockers: Sequence[Blocker]) -> list[list[Blocker]]:
        """Those that are still untaken, weighed anew without the code that no path leads to."""
        starts = [start for start in self._side_ids if not self._anywhere[start]]
        _, shares = self._graph.weigh_behind(self._anywhere | (self.nearest < 0), np.array(starts, np.uint32))
        by_id: dict[str, float] = defaultdict(float)
        for start, share in zip(starts, shares.tolist(), strict=True):
            by_id[self._side_ids[start]] += share
        branches = defaultdict(list)  # a switch's cases are decided together
        for blocker in sorted((one for one in blockers if one.id in by_id), key=lambda one: -by_id[one.id]):
            branches[blocker.branch].append(replace(blocker, share=by_id[blocker.id]))
        return list(branches.values())

    def deciders(self, by_side: Mapping[str, Decider]) -> dict[int, Decider]:
        return {
            start: by_side.get(self._side_ids.get(start, ""), Decider.UNKNOWN) for start in self._obstacles
        }

    def functions(
        self, deciders: Mapping[int, Decider], harness: str
    ) -> tuple[list[Function], list[Function]]:
        """Of those that never ran: those that input may reach, and the exported ones that a harness could."""
        graph, reachable, exported = self._graph, [], {}
        sizes = np.add.reduceat(self.unseen, graph.entries)
        for function in np.flatnonzero((self._anywhere[graph.entries] == 0) & (sizes > 0)).tolist():
            start, place = int(self.nearest[graph.entries[function]]), graph.function_place(function)
            if deciders.get(start) in (Decider.INPUT, Decider.UNKNOWN):
                blocked_at = self._obstacles[start].place(graph)
                reachable.append(Function(place.function, place, int(sizes[function]), blocked_at))
            elif graph.is_graphless[graph.entries[function]]:
                reachable.append(Function(place.function, place, int(sizes[function])))
            is_exported = not graph.functions["local"][function] and place.file != harness
            if is_exported and deciders.get(start) is not Decider.INPUT:
                exported[function] = place
        totals = graph.weigh_behind(self._anywhere, graph.entries[list(exported)])[0].tolist()
        return reachable, [
            Function(one.function, one, total) for one, total in zip(exported.values(), totals, strict=True)
        ]


def _by_cause(
    graph: Graph, cases: Mapping[Blocker, list[Blocker]], influences: Mapping[Blocker, Influence]
) -> list[Branch]:
    """A failed check, and every test of the error that it returns, become one entry."""
    groups: dict[object, list[Blocker]] = defaultdict(list)
    for lead in cases:
        if influences[lead].decider is Decider.INPUT:
            check = branch_at(graph, influences[lead].failed_site)
            place = None if check is None else graph.branch_place(check)
            groups[(place.file, place.line, place.column) if place else lead.branch].append(lead)
    found = []
    for leads in groups.values():
        leads.sort(key=lambda lead: -sum(side.share for side in cases[lead]))
        found.append(Branch([side for lead in leads for side in cases[lead]], influences[leads[0]]))
    return sorted(found, key=lambda branch: -branch.instructions)
