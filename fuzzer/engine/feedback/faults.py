"""Fault distances: for each place where an index or a divisor could fault, the input that came closest.

They are kept like frontier branches, whose untaken side is the fault, and worked by the same stage.
"""

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.frontier import FrontierBranch
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.target.comparisons import FAR
from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor
from fuzzer.target.features import FAULT_DISTANCES, Seen

# An input is kept only if it gains this share of the value so far, or of the distance if that is smaller.
# Keeping each step of a counter would cost more than it helps.
_LEAST_STEP = 0.25
_MOST_IMPROVEMENTS = 64
_UNMOVED_WEIGHT = 0.15  # for a site that no input has brought closer, or that is one short and so guarded


class FaultFrontier:
    def __init__(self, executor: Executor, clock: Clock, seen: Seen) -> None:
        self._comparisons, self._clock, self._seen = executor.comparisons, clock, seen
        self.branches: list[FrontierBranch] = []
        self.open: dict[int, FrontierBranch] = {}  # by site
        self.sites: set[int] = set()  # all that the fast variant measures
        self._weights: list[float] = []
        self.grow()

    def grow(self) -> None:
        for site in self._comparisons.bounded_fault_sites() if is_on(Technique.FAULT_DISTANCES) else ():
            if site not in self.sites:
                self.sites.add(site)
                self._comparisons.set_bound(site, FAR)

    def weights(self) -> NDArray[np.float64]:
        return np.array(self._weights)

    def measure(self, entry: CorpusEntry, sites: list[int]) -> dict[int, int]:
        """As `Frontier.measure`, by the keys of FAULT_DISTANCES."""
        lowered = {}
        for site, comparison in self._comparisons.closest(entry.data, sites).items():
            distance = comparison.distance
            if not self._seen.lower(FAULT_DISTANCES, site, distance):
                continue
            if not (record := self.open.get(site)):
                record = self.open[site] = FrontierBranch(len(self.branches), NONE, site, [site], entry, 0)
                self.branches.append(record)
                self._weights.append(0)
            record.entry, record.closest, record.improved_at = entry, comparison, self._clock.now()
            record.improvements += 1
            lowered[site] = distance
            # At 0 it has passed the end of its array, and is still inside a larger object.
            self._weights[record.number] = 1 if record.improvements > 1 and distance != 1 else _UNMOVED_WEIGHT
            step = int(_LEAST_STEP * min(int.from_bytes(comparison.left, "little"), distance))
            self._comparisons.set_bound(site, (distance - step) * (record.improvements < _MOST_IMPROVEMENTS))
        return lowered

    def add_crash(self, data: bytes) -> None:
        """Stop aiming at the sites where a saved crash faults."""
        for site in self._comparisons.faulting_sites(data):
            self._comparisons.retire_fault_site(site)
            if record := self.open.pop(site, None):
                record.untaken, self._weights[record.number] = [], 0
            self._seen.lower(FAULT_DISTANCES, site, 0)
