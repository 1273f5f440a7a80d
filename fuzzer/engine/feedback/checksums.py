"""Learning which comparisons test checksums, fuzzing with those switched off, and mending the finds."""

import random
from collections import Counter
from collections.abc import Callable

import numpy as np

from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor
from fuzzer.target.native import ffi, lib

_FORCED = 2**64 - 1
_EXAMINATIONS_A_SITE = 6
_FLIPS, _PROOFS = 12, 2
# A site is given up once it has spoilt this many finds, if those are most of all that needed mending.
_TOLERATED_FAILURES = 40


class Checksums:
    def __init__(
        self, executor: Executor, rng: random.Random, on_learned: Callable[[int], None] = lambda site: None
    ) -> None:
        self._executor, self._rng, self._on_learned = executor, rng, on_learned
        self.sites: list[int] = []
        self.forcing = False
        self._examined: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._mended = 0

    def force(self, wanted: bool) -> None:
        """While forcing, the fast variant takes every learned checksum for right."""
        wanted = wanted and bool(self.sites)
        if wanted != self.forcing:
            self.forcing = wanted
            for site in self.sites:
                lib.ff_set_distance_bound(self._executor.c, site, _FORCED if wanted else 0)

    def _repair(self, data: bytes, sites: list[int]) -> tuple[bytes, int]:
        buffer, failed = ffi.new("uint8_t[]", data), ffi.new("uint32_t *")
        lib.ff_repair(self._executor.c, buffer, len(data), sites, len(sites), failed)
        return ffi.buffer(buffer, len(data))[:], failed[0]

    def mend(self, data: bytes) -> bytes:
        """`data` with as many of its checksums made right as can be."""
        if not self.sites:
            return data
        mended, failed = self._repair(data, self.sites)
        if failed == NONE:
            self._mended += mended != data
            return mended
        self._failures[failed] += 1
        if self._failures[failed] > max(_TOLERATED_FAILURES, 2 * self._mended):
            self.sites.remove(failed)
            lib.ff_set_distance_bound(self._executor.c, failed, 0)
        return mended

    def learn(self, data: bytes) -> None:
        """Examine the equality tests in which `data` supplies a value that looks like a checksum."""
        records = self._executor.trace(data, 2)
        sites = self._executor.sites[records["site"]]
        wide = np.maximum(records["left"], records["right"]) > np.where(sites["bytes"] > 2, 0xFFFF, 0xFF)
        for site, _, *operands in records[wide & (sites["flags"] & lib.FF_SITE_BYPASSABLE > 0)].tolist():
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
                self.force(False)
                self.sites.append(site)

    def _is_checksum(self, data: bytes, site: int, stored_at: int) -> bool:
        """Whether changing one byte makes the target want several others changed, and is then content."""
        sites = [*self.sites, site]
        data, proofs = self._repair(data, sites)[0], 0
        for _ in range(_FLIPS):
            at = self._rng.randrange(max(stored_at - 24, 0), min(stored_at + 24, len(data)))
            changed = data[:at] + bytes([data[at] ^ self._rng.randrange(1, 256)]) + data[at + 1 :]
            others_mended = self._repair(changed, self.sites)[0] if self.sites else changed
            mended, failed = self._repair(others_mended, sites)
            rewritten = np.count_nonzero(
                np.frombuffer(mended, np.uint8) != np.frombuffer(others_mended, np.uint8)
            )
            proofs += bool(failed == NONE and rewritten >= 2 and mended[at] == changed[at])
            if proofs == _PROOFS:
                return True
        return False
