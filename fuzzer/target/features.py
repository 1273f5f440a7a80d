"""Features, the domains that they come in, and the record of which have been seen.

A feature is one fact about a run: a key, such as an edge, with a value, such as a bucket of hit counts. An
input is worth keeping if it has a new feature, and `Seen` is the one place that decides what is new.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzer.target.arrays import Bytes

MAX_KEYS = 1 << 24
_BITS = (1 << np.arange(8)).astype(np.uint8)


class Domain(NamedTuple):
    """One kind of feedback. Its keys are numbers below MAX_KEYS, and should be dense."""

    name: str
    # If false, values are buckets from 0 to 7, and each bucket of a key is new once.
    # If true, values are distances, and one is new if it is the smallest so far for its key.
    minimized: bool = False


EDGES = Domain("edges")  # key: an edge of the graph; value: 0
HIT_COUNTS = Domain("hit counts")  # key: a counter of the fast variant; value: the bucket of its count
BRANCH_DISTANCES = Domain("branch distances", minimized=True)  # key: a side; value: the operands' distance
FAULT_DISTANCES = Domain("fault distances", minimized=True)  # key: a fault site; value: the way to its limit


@dataclass(frozen=True, slots=True, eq=False)
class Features:
    """Features of one domain, with distinct keys in ascending order."""

    domain: Domain
    keys: NDArray[Any]
    values: NDArray[Any]

    @classmethod
    def of(cls, domain: Domain, values: Mapping[int, int]) -> "Features":
        keys = sorted(values)
        return cls(domain, np.array(keys, np.uint32), np.array([values[key] for key in keys], np.uint64))

    @classmethod
    def present(cls, domain: Domain, keys: NDArray[Any]) -> "Features":
        """For a domain in which a key is either there or not."""
        return cls(domain, keys, np.zeros(len(keys), np.uint8))

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, mask: NDArray[np.bool_]) -> "Features":
        return Features(self.domain, self.keys[mask], self.values[mask])

    def packed(self) -> NDArray[np.uint32]:
        """Bucketed features as one number each, `key << 3 | bucket`. The C core uses this form."""
        return np.asarray(self.keys.astype(np.uint32) << 3 | self.values.astype(np.uint32))

    def includes(self, other: "Features") -> bool:
        """Whether each of `other` is among these or, for distances, matched or beaten by one of them."""
        if not len(self):
            return not len(other)
        at = self.keys.searchsorted(other.keys).clip(max=len(self) - 1)
        good = self.values[at] <= other.values if self.domain.minimized else self.values[at] == other.values
        return bool((good & (self.keys[at] == other.keys)).all())


class Seen:
    """Every feature that has been added, in any domain."""

    def __init__(self) -> None:
        # For each key, one bit for each bucket. The arrays take memory only where they have been written.
        self.buckets: dict[Domain, Bytes] = defaultdict(lambda: np.zeros(MAX_KEYS, np.uint8))
        self.least: dict[Domain, dict[int, int]] = defaultdict(dict)

    def add(self, features: Features) -> Features:
        """Record `features`, and return those that were new."""
        if features.domain.minimized:
            pairs = zip(features.keys.tolist(), features.values.tolist(), strict=True)
            return features.select(np.array([self.lower(features.domain, *pair) for pair in pairs], bool))
        buckets = self.buckets[features.domain]
        new = features.select(_BITS[features.values] & ~buckets[features.keys] > 0)
        buckets[new.keys] |= _BITS[new.values]
        return new

    def lower(self, domain: Domain, key: int, distance: int) -> bool:
        """`add` for a single distance: whether it was new."""
        least = self.least[domain]
        if is_new := distance < least.get(key, distance + 1):
            least[key] = distance
        return is_new
