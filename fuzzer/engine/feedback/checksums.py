"""Learning which comparisons test checksums, bypassing those while fuzzing, and repairing what is found."""

import random
from collections import Counter
from collections.abc import Callable

import numpy as np

from fuzzer.target.comparisons import Comparisons
from fuzzer.target.elf import NONE

_EXAMINATIONS_A_SITE = 6
_FLIPS, _PROOFS = 12, 2
# A site is no longer bypassed after this many failed repairs, if they are also twice the successful ones.
_TOLERATED_FAILURES = 40


class Checksums:
    def __init__(
        self,
        comparisons: Comparisons,
        rng: random.Random,
        on_learned: Callable[[int], None] = lambda site: None,
    ) -> None:
        self._comparisons, self._rng, self._on_learned = comparisons, rng, on_learned
        self.sites: list[int] = []
        self.bypassing = False
        self._examined: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._repaired = 0

    def bypass(self, wanted: bool) -> None:
        """While bypassing, the target takes every learned checksum to be right."""
        wanted = wanted and bool(self.sites)
        if wanted != self.bypassing:
            self.bypassing = wanted
            for site in self.sites:
                self._comparisons.set_bypass(site, wanted)

    def repair(self, data: bytes) -> bytes:
        """`data` with as many of its checksums corrected as can be."""
        if not self.sites:
            return data
        repaired, failed = self._comparisons.repair(data, self.sites)
        if failed == NONE:
            self._repaired += repaired != data
            return repaired
        self._failures[failed] += 1
        if self._failures[failed] > max(_TOLERATED_FAILURES, 2 * self._repaired):
            self.sites.remove(failed)
            self._comparisons.set_bypass(failed, False)
        return repaired

    def learn(self, data: bytes) -> None:
        """Examine the equality tests in which `data` supplies a value that looks like a checksum."""
        for site, *operands in self._comparisons.wide_equalities(data):
            if self._examined[site] >= _EXAMINATIONS_A_SITE:
                continue
            width = 2 if max(operands) < 1 << 16 else 4 if max(operands) < 1 << 32 else 8
            forms = (
                value.to_bytes(width, order) for value in operands if value for order in ("little", "big")
            )
            if (stored_at := max(map(data.find, forms))) < 0:
                continue
            self._examined[site] += 1
            if self._is_checksum(data, site, stored_at):
                self._examined[site] = _EXAMINATIONS_A_SITE
                self._on_learned(site)
                self.bypass(False)
                self.sites.append(site)

    def _is_checksum(self, data: bytes, site: int, stored_at: int) -> bool:
        """Whether, after one byte is changed, rewriting several other bytes makes the test pass again."""
        repair, sites = self._comparisons.repair, [*self.sites, site]
        data, proofs = repair(data, sites)[0], 0
        for _ in range(_FLIPS):
            at = self._rng.randrange(max(stored_at - 24, 0), min(stored_at + 24, len(data)))
            changed = data[:at] + bytes([data[at] ^ self._rng.randrange(1, 256)]) + data[at + 1 :]
            before = repair(changed, self.sites)[0] if self.sites else changed
            after, failed = repair(before, sites)
            rewritten = np.count_nonzero(np.frombuffer(after, np.uint8) != np.frombuffer(before, np.uint8))
            proofs += bool(failed == NONE and rewritten >= 2 and after[at] == changed[at])
            if proofs == _PROOFS:
                return True
        return False
