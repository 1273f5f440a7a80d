"""Learning which comparisons test checksums, bypassing those while fuzzing, and repairing what is found."""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor

_EXAMINATIONS_A_SITE = 6
_FLIPS, _PROOFS, _WINDOW = 12, 2, 24  # changes are tried within that many bytes of the stored value
_LEAST_COVERED, _MOST_SIZE_BYTES = 4, 12
# A site is no longer bypassed after this many false failures, plus one for each so many executions.
_TOLERATED_STRIKES, _EXECUTIONS_A_STRIKE = 8, 5000
# A site is no longer bypassed after this many failed repairs, if they are also twice the successful ones.
_TOLERATED_FAILURES = 40


class Checksums:
    def __init__(
        self,
        executor: Executor,
        rng: random.Random,
        on_learned: Callable[[int], None] = lambda site: None,
    ) -> None:
        self._executor, self._comparisons = executor, executor.comparisons
        self._rng, self._on_learned = rng, on_learned
        self.sites: list[int] = []
        self.bypassing = False
        self._examined: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._repaired = 0
        self._strikes: Counter[int] = Counter()
        self._learned_at: dict[int, int] = {}  # in executions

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
            self._drop(failed)
        return repaired

    def _add(self, site: int) -> None:
        self._examined[site], self._learned_at[site] = _EXAMINATIONS_A_SITE, self._executor.executions
        self._on_learned(site)
        self.bypass(False)
        self.sites.append(site)

    def _drop(self, site: int) -> None:
        self.sites.remove(site)
        self._comparisons.set_bypass(site, False)

    @contextlib.contextmanager
    def experiment(self) -> Iterator[None]:
        """Bypass the checksums for runs that must not count, between runs that do not bypass them."""
        with self._executor.dropping_events():
            self.bypass(True)
            yield
            self.bypass(False)

    def blame(self, data: bytes, fails: Callable[[bytes], object]) -> bool:
        """Whether `data` fails because checksums are bypassed. If so, that counts against the sites."""
        with self.experiment():
            if not fails(data):
                return False
            records = self._comparisons.wide_equalities(data)
            culprits = []
            for site in self.sites:
                self._comparisons.set_bypass(site, False)
                culprits += [] if fails(data) else [site]
                self._comparisons.set_bypass(site, True)
        # A second test of the same checksum sees that the first was bypassed, unless it is bypassed too.
        wrong = {frozenset(pair) for site, *pair in records if site in self.sites and pair[0] != pair[1]}
        twins = {site for site, *pair in records if frozenset(pair) in wrong and site not in self._learned_at}
        for site in sorted(twins):
            self._add(site)
        self._strike([] if twins else culprits or self.sites)
        return True

    def blame_all(self) -> None:
        self._strike(self.sites)

    def _strike(self, sites: Sequence[int]) -> None:
        for site in list(sites):
            self._strikes[site] += 1
            age = self._executor.executions - self._learned_at[site]
            if self._strikes[site] > _TOLERATED_STRIKES + age / _EXECUTIONS_A_STRIKE:
                self._drop(site)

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
            if self._is_checksum(data, site, stored_at) and not self._is_size(data, site, stored_at, width):
                self._add(site)

    def _is_checksum(self, data: bytes, site: int, stored_at: int) -> bool:
        """Whether, after one byte is changed, rewriting several other bytes makes the test pass again."""
        repair, sites = self._comparisons.repair, [*self.sites, site]
        data, proofs = repair(data, sites)[0], 0
        for _ in range(_FLIPS):
            at = self._rng.randrange(max(stored_at - _WINDOW, 0), min(stored_at + _WINDOW, len(data)))
            changed = data[:at] + bytes([data[at] ^ self._rng.randrange(1, 256)]) + data[at + 1 :]
            before = repair(changed, self.sites)[0] if self.sites else changed
            after, failed = repair(before, sites)
            rewritten = np.count_nonzero(np.frombuffer(after, np.uint8) != np.frombuffer(before, np.uint8))
            proofs += bool(failed == NONE and rewritten >= 2 and after[at] == changed[at])
            if proofs == _PROOFS:
                return True
        return False

    def _is_size(self, data: bytes, site: int, stored_at: int, width: int) -> bool:
        """Whether the expected value is made from a few fields, as in `width * height == length`.

        Such a test guards what follows, so bypassing it only makes false crashes. A checksum covers many
        bytes. In a field, a byte weighs 256 times as much as its neighbour.
        """
        comparisons = self._comparisons
        data, weights = comparisons.repair(data, [*self.sites, site])[0], []
        for at in range(max(stored_at - _WINDOW, 0), min(stored_at + _WINDOW, len(data))):
            changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
            changed = comparisons.repair(changed, self.sites)[0] if self.sites else changed
            compared = () if 0 <= at - stored_at < width else comparisons.operands(changed, 255, [site])
            weights.append(sum(comparison.distance for _, comparison in compared))
        covered = sum(weight > 0 for weight in weights)
        has_field = any(min(pair) * 256 == max(pair) > 0 for pair in itertools.pairwise(weights))
        return covered < _LEAST_COVERED or (has_field and covered <= _MOST_SIZE_BYTES)
