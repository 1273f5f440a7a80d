"""The frontier: branches that have been reached and have an untaken side, each with its closest input.

"Closest" is by branch distance: how far the operands of the deciding comparison are from being equal.
"""

import functools
import struct
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import Clock
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.output.frontier_file import Blocker
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.comparisons import FAR, Comparison
from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor
from fuzzer.target.features import BRANCH_DISTANCES, EDGES, Features, Seen

# A value that the target carries from input to input can come closer on every run. Stop watching it then.
_MOST_IMPROVEMENTS = 256
# A branch is hard after this long without coming closer, or this share of the campaign if that is longer.
_STALL_S, _STALL_SHARE = 5.0, 0.2
_LEADING = 60  # of the branches with most code behind them, the stalled ones get input-to-state first


@dataclass(slots=True, eq=False)
class FrontierBranch:
    number: int
    branch: int
    site: int  # NONE if no traced comparison decides it
    untaken: list[int]
    entry: CorpusEntry  # the closest input
    improved_at: float
    closest: Comparison | None = None
    improvements: int = 0
    visits: int = 0
    hot_bytes: list[int] = field(default_factory=list)
    analysed: CorpusEntry | None = None  # the input that `hot_bytes` belong to


class Frontier:
    def __init__(self, executor: Executor, clock: Clock, seen: Seen) -> None:
        self._comparisons = executor.comparisons
        self._graph = executor.graph
        self._clock = clock
        self._seen = seen
        self.edge_count = 0
        self.branches: list[FrontierBranch] = []  # by number, including those that have left the frontier
        self.open: dict[int, FrontierBranch] = {}  # by the graph's number for the branch
        self.untried: list[CorpusEntry] = []  # closest inputs of stalled branches, awaiting input-to-state
        self._by_site: dict[int, list[FrontierBranch]] = {}
        self._unwatched: set[int] = set()
        self._worth = np.zeros(16)
        self._weighed_at = 0.0
        self._is_library_detail = functools.cache(self._graph.is_library_detail)
        self.grow()

    def grow(self) -> None:
        self.covered: Bytes = self._seen.buckets[EDGES][: len(self._graph.edges)]
        self._branch_order = np.argsort(self._graph.branches["edge"], kind="stable")
        ordered = self._graph.branches["edge"][self._branch_order]
        self._first_branch = np.searchsorted(ordered, np.arange(len(self._graph.edges) + 1))

    def add(self, entry: CorpusEntry, edges: Bytes) -> tuple[int, list[int]]:
        """Take in a new entry's edges. Returns how many were new, and the sites that are now watched."""
        new = self._seen.add(Features.present(EDGES, np.flatnonzero(edges.view(bool)))).keys
        self.edge_count += len(new)
        self._take_sides(new)
        watched = []
        for start, end in zip(
            self._first_branch[new].tolist(), self._first_branch[new + 1].tolist(), strict=True
        ):
            for branch in self._branch_order[start:end].tolist():
                if (record := self._open_branch(branch, entry)) and record.site != NONE:
                    watched.append(record.site)
        return len(new), watched

    def set_aside(self, edges: Bytes) -> None:
        """Stop aiming at these sides, as for a crash's. They stay uncovered: no corpus entry takes them."""
        self._take_sides(np.flatnonzero(edges > self.covered))

    def _take_sides(self, edges: NDArray[np.intp]) -> None:
        sides = self._graph.side_of_edge[edges]
        sides = sides[sides != NONE]
        self._comparisons.untaken[sides] = 0
        for side, branch in zip(sides.tolist(), self._graph.sides["branch"][sides].tolist(), strict=True):
            record = self.open.get(branch)
            if not record or side not in record.untaken:
                continue
            record.untaken.remove(side)
            if record.untaken:  # a switch: the distance was to the case just taken
                record.improved_at, record.closest = self._clock.now(), None
                self._watch(record.site, True)
                continue
            del self.open[branch]
            self._worth[record.number] = 0
            if record.site != NONE:
                self._by_site[record.site].remove(record)
                self._watch(record.site, bool(self._by_site[record.site]))

    def _open_branch(self, branch: int, entry: CorpusEntry) -> FrontierBranch | None:
        first, end = self._graph.first_side[branch : branch + 2].tolist()
        untaken = [side for side in range(first, end) if self._comparisons.untaken[side]]
        if not untaken:
            return None
        site = int(self._graph.branches["site"][branch])
        record = self.open[branch] = FrontierBranch(
            len(self.branches), branch, site, untaken, entry, self._clock.now()
        )
        self.branches.append(record)
        if len(self.branches) > len(self._worth):
            self._worth = grown(self._worth, 2 * len(self._worth))
        if site != NONE:
            self._worth[record.number] = 0.5
            self._by_site.setdefault(site, []).append(record)
            self._watch(site, True)
        return record

    def _watch(self, site: int, wanted: bool) -> None:
        if site == NONE:
            return
        self._comparisons.set_open(site, wanted)
        if site not in self._unwatched and is_on(Technique.FRONTIER if wanted else Technique.SETTLING):
            self._comparisons.set_bound(site, FAR if wanted else 0)

    def unwatch(self, site: int) -> None:
        """Stop measuring a site whose distance is no guide, such as a checksum test."""
        self._unwatched.add(site)
        self._comparisons.set_bound(site, 0)

    def restore_bounds(self, sites: list[int]) -> None:
        """Take back the distance bounds that an input lowered, if it is not to be kept."""
        for site in sites:
            if site not in self._unwatched and (records := self._by_site.get(site)):
                self._comparisons.set_bound(site, records[0].closest.distance if records[0].closest else FAR)

    def measure(self, entry: CorpusEntry, sites: list[int]) -> dict[int, int]:
        """Make `entry` the closest input of each branch at `sites` whose distance it lowers.

        Returns those distances, by their keys in BRANCH_DISTANCES.
        """
        lowered = {}
        for site, comparison in self._comparisons.closest(entry.data, sites).items():
            for record in self._by_site.get(site, ()):
                # When a case of a switch is taken, the distance starts anew, so the key must change.
                key = int(self._graph.first_side[record.branch]) + len(record.untaken) - 1
                if not self._seen.lower(BRANCH_DISTANCES, key, comparison.distance):
                    continue
                record.entry, record.closest, record.improved_at = entry, comparison, self._clock.now()
                record.improvements += 1
                lowered[key] = comparison.distance
                if record.improvements > _MOST_IMPROVEMENTS and site not in self._unwatched:
                    self.unwatch(site)
                if comparison.distance < self._comparisons.bounds[site]:
                    self._comparisons.set_bound(site, comparison.distance)
        return lowered

    def _weigh(self) -> tuple[list[tuple[FrontierBranch, int]], list[int], list[float]]:
        pairs = [(record, side) for record in self.open.values() for side in record.untaken]
        starts = self._graph.sides["edge"][[side for _, side in pairs]]
        total, share = self._graph.weigh_behind(self.covered, starts)
        return pairs, total.tolist(), share.tolist()

    def weights(self) -> NDArray[np.float64]:
        """Each branch's weight for scheduling, which grows with the uncovered code behind it."""
        now = self._clock.now()
        if now > self._weighed_at * 1.1 + 0.2 + len(self.open) / 2000:
            self._weighed_at = now
            pairs, _, shares = self._weigh()
            numbers = [record.number for record, _ in pairs]
            behind = np.bincount(np.array(numbers, np.intp), shares, len(self._worth))
            self._worth = np.where(self._worth > 0, 0.2 + 0.12 * np.log1p(behind), 0)
            leading = (
                self.branches[number]
                for number in np.argsort(behind[: len(self.branches)])[-_LEADING:].tolist()
            )
            self.untried = [
                record.entry
                for record in leading
                if record.untaken
                and not record.entry.input_to_state_done
                and now - record.improved_at > _STALL_S / 2
            ]
        return self._worth[: len(self.branches)]

    def blockers(self) -> list[Blocker]:
        """Every untaken side, the most uncovered code first. Copies made by inlining appear once."""
        graph, now = self._graph, self._clock.now()
        found: dict[str, Blocker] = {}
        for (record, side), total, share in sorted(zip(*self._weigh(), strict=True), key=lambda row: -row[2]):
            side_id = graph.side_id(side)
            if side_id in found or self._is_library_detail(side):
                continue
            place = graph.branch_place(record.branch)
            closest = record.closest
            stalled_s = now - record.improved_at
            wanted = graph.side_label(side)
            tried = record.entry.input_to_state_done or record.site == NONE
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
                    n for n, copy in enumerate(graph.copies_of(side)) if self._comparisons.untaken[copy]
                ),
                input=record.entry.data,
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
