"""The frontier: branches that have been reached and have a side never taken, each with its closest seed."""

import struct
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import Clock
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.output.frontier_file import Blocker
from fuzzer.target.elf import NONE
from fuzzer.target.executor import Comparison, Executor, grown
from fuzzer.target.native import Bytes, lib

FAR = 2**64 - 2
# A counter that survives between inputs comes closer for ever, and would wake us on every run.
_MOST_IMPROVEMENTS = 256
# A branch is hard after this long without coming closer, or this share of the campaign if that is longer.
_STALL_S, _STALL_SHARE = 5.0, 0.2
_LEADING = 60


@dataclass(slots=True, eq=False)
class FrontierBranch:
    number: int
    branch: int
    site: int  # NONE if no traced comparison decides it
    untaken: list[int]
    seed: CorpusEntry
    improved_at: float
    closest: Comparison | None = None
    improvements: int = 0
    visits: int = 0
    hot_bytes: list[int] = field(default_factory=list)
    analysed: CorpusEntry | None = None  # the seed that `hot_bytes` belong to


class Frontier:
    def __init__(self, executor: Executor, clock: Clock) -> None:
        self._executor, self._graph, self._clock = executor, executor.graph, clock
        self.covered: Bytes = np.zeros(0, np.uint8)
        self.edge_count = 0
        self.goals: list[FrontierBranch] = []  # by number, closed ones too
        self.open: dict[int, FrontierBranch] = {}  # by branch
        self._by_site: dict[int, list[FrontierBranch]] = {}
        self._unwatched: set[int] = set()
        self._worth = np.zeros(16)
        self._weighed_at = 0.0
        self.untried: list[
            CorpusEntry
        ] = []  # closest seeds of leading, stalled branches, awaiting operand replacement
        self.grow()

    def grow(self) -> None:
        self.covered = grown(self.covered, len(self._graph.edges))
        self._branch_order = np.argsort(self._graph.branches["edge"], kind="stable")
        ordered = self._graph.branches["edge"][self._branch_order]
        self._first_branch = np.searchsorted(ordered, np.arange(len(self._graph.edges) + 1))

    def add(self, seed: CorpusEntry, edges: Bytes) -> tuple[int, list[int]]:
        """Take in a seed's edges. Returns how many were new, and the sites that are now watched."""
        new = np.flatnonzero(edges > self.covered)
        self.covered[new] = 1
        self.edge_count += len(new)
        self._take_sides(new)
        watched = []
        for start, end in zip(
            self._first_branch[new].tolist(), self._first_branch[new + 1].tolist(), strict=True
        ):
            for branch in self._branch_order[start:end].tolist():
                if (goal := self._open_goal(branch, seed)) and goal.site != NONE:
                    watched.append(goal.site)
        return len(new), watched

    def add_failed(self, edges: Bytes) -> None:
        """A side that leads to a crash is no longer wanted, though what follows it has no seed."""
        self._take_sides(np.flatnonzero(edges > self.covered))

    def _take_sides(self, edges: NDArray[np.intp]) -> None:
        sides = self._graph.side_of_edge[edges]
        sides = sides[sides != NONE]
        self._executor.case_open[sides] = 0
        for side, branch in zip(sides.tolist(), self._graph.sides["branch"][sides].tolist(), strict=True):
            goal = self.open.get(branch)
            if not goal or side not in goal.untaken:
                continue
            goal.untaken.remove(side)
            if goal.untaken:  # a switch: the distance was to the case just taken
                goal.improved_at, goal.closest = self._clock.now(), None
                self._watch(goal.site, True)
                continue
            del self.open[branch]
            self._worth[goal.number] = 0
            if goal.site != NONE:
                self._by_site[goal.site].remove(goal)
                self._watch(goal.site, bool(self._by_site[goal.site]))

    def _open_goal(self, branch: int, seed: CorpusEntry) -> FrontierBranch | None:
        first, end = self._graph.first_side[branch : branch + 2].tolist()
        untaken = [side for side in range(first, end) if self._executor.case_open[side]]
        if not untaken:
            return None
        site = int(self._graph.branches["site"][branch])
        goal = self.open[branch] = FrontierBranch(
            len(self.goals), branch, site, untaken, seed, self._clock.now()
        )
        self.goals.append(goal)
        if len(self.goals) > len(self._worth):
            self._worth = grown(self._worth, 2 * len(self._worth))
        if site != NONE:
            self._worth[goal.number] = 0.5
            self._by_site.setdefault(site, []).append(goal)
            self._watch(site, True)
        return goal

    def _watch(self, site: int, wanted: bool) -> None:
        if site == NONE:
            return
        self._executor.c.sites[site].open = wanted
        if site not in self._unwatched and is_on(Technique.FRONTIER if wanted else Technique.SETTLING):
            self._set_nearest(site, FAR if wanted else 0)

    def _set_nearest(self, site: int, distance: int) -> None:
        self._executor.least_distances[site] = distance
        if self._executor.c.sites[site].flags & lib.FF_SITE_BOUNDED:
            lib.ff_set_distance_bound(self._executor.c, site, distance)

    def unwatch(self, site: int) -> None:
        """Stop measuring a site whose distance means nothing."""
        self._unwatched.add(site)
        self._set_nearest(site, 0)

    def measure(self, seed: CorpusEntry, sites: list[int]) -> dict[int, int]:
        """Make `seed` the closest for those of `sites` that it is closest to.

        Returns its distance for each such branch. The key changes when a case of a switch is taken, since
        the distance then starts anew.
        """
        improved = {}
        for site, comparison in self._executor.closest_comparisons(seed.data, sites).items():
            for goal in self._by_site.get(site, ()):
                if goal.closest and goal.closest.distance <= comparison.distance:
                    continue
                goal.seed, goal.closest, goal.improved_at = seed, comparison, self._clock.now()
                goal.improvements += 1
                improved[len(goal.untaken) << 32 | goal.branch] = comparison.distance
                if goal.improvements > _MOST_IMPROVEMENTS and site not in self._unwatched:
                    self.unwatch(site)
                if comparison.distance < self._executor.least_distances[site]:
                    self._set_nearest(site, comparison.distance)
        return improved

    def _weigh(self) -> tuple[list[tuple[FrontierBranch, int]], list[int], list[float]]:
        pairs = [(goal, side) for goal in self.open.values() for side in goal.untaken]
        starts = self._graph.sides["edge"][[side for _, side in pairs]]
        total, share = self._graph.weigh_behind(self.covered, starts)
        return pairs, total.tolist(), share.tolist()

    def weights(self) -> NDArray[np.float64]:
        """Each goal's worth as a member of the frontier queue: more for more uncovered code behind it."""
        now = self._clock.now()
        if now > self._weighed_at * 1.1 + 0.2 + len(self.open) / 2000:
            self._weighed_at = now
            pairs, _, shares = self._weigh()
            numbers = [goal.number for goal, _ in pairs]
            behind = np.bincount(np.array(numbers, np.intp), shares, len(self._worth))
            self._worth = np.where(self._worth > 0, 0.2 + 0.12 * np.log1p(behind), 0)
            leading = (
                self.goals[number] for number in np.argsort(behind[: len(self.goals)])[-_LEADING:].tolist()
            )
            self.untried = [
                goal.seed
                for goal in leading
                if goal.untaken
                and not goal.seed.input_to_state_done
                and now - goal.improved_at > _STALL_S / 2
            ]
        return self._worth[: len(self.goals)]

    def blockers(self) -> list[Blocker]:
        """Every untaken side, the most uncovered code first. Copies made by inlining appear once."""
        graph, now = self._graph, self._clock.now()
        found: dict[str, Blocker] = {}
        for (goal, side), total, share in sorted(zip(*self._weigh(), strict=True), key=lambda row: -row[2]):
            side_id = graph.side_id(side)
            if side_id in found:
                continue
            place, closest, stalled_s = graph.branch_place(goal.branch), goal.closest, now - goal.improved_at
            wanted = graph.side_label(side)
            tried = goal.seed.input_to_state_done or goal.site == NONE
            found[side_id] = Blocker(
                id=side_id,
                file=place.file,
                line=place.line,
                column=place.column,
                function=place.function,
                wanted=wanted,
                leads_to=str(graph.edge_place(int(graph.sides["edge"][side]))),
                left=closest.show(closest.left) if closest else None,
                right=closest.show(closest.right) if closest and wanted[0] not in "cd" else None,
                distance=_readable_distance(closest) if closest else None,
                behind=total,
                share=round(share, 1),
                stalled_s=round(stalled_s, 1),
                hard=tried and stalled_s > max(_STALL_S, _STALL_SHARE * now),
                copies=tuple(
                    n for n, copy in enumerate(graph.copies_of(side)) if self._executor.case_open[copy]
                ),
                input=goal.seed.data,
            )
        return list(found.values())


def _readable_distance(comparison: Comparison) -> float | None:
    """The difference of two numbers, or how many bytes are left from the first that differs."""
    if comparison.distance >= FAR:
        return None
    if comparison.kind == "float":
        gap: float = struct.unpack("<d", comparison.distance.to_bytes(8, "little"))[0]
        return gap if gap < float("inf") else None
    return comparison.distance >> 8 if comparison.kind == "memory" else comparison.distance
