"""Numbers that follow a distribution, and how well a sample fits it."""

import collections
import math
import random
import statistics
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

_BLOCK = 250
_UNBOUNDED_TAIL = 1e-12


class Law(Protocol):
    """The part of a frozen SciPy distribution that is used. The two common ones spare SciPy's import."""

    def cdf(self, values: Sequence[float], /) -> Any: ...

    def ppf(self, shares: Sequence[float], /) -> Any: ...


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def cdf(self, values: Sequence[float]) -> list[float]:
        return [min(max((value - self.low) / (self.high - self.low), 0), 1) for value in values]

    def ppf(self, shares: Sequence[float]) -> list[float]:
        return [self.low + share * (self.high - self.low) for share in shares]


class Normal:
    def __init__(self, mean: float, deviation: float) -> None:
        self._law = statistics.NormalDist(mean, deviation)

    def cdf(self, values: Sequence[float]) -> list[float]:
        return [self._law.cdf(value) for value in values]

    def ppf(self, shares: Sequence[float]) -> list[float]:
        return [self._law.inv_cdf(share) for share in shares]


class Slot(bytes):
    """Stands in an input for a value that is yet to be drawn. It is as long as the longest."""

    shape: "Shape"


class Shape:
    """`law`, cut to the bounds and rounded to `decimals`. Each value stands for those that round to it."""

    first_bytes = frozenset(b"-" + string.digits.encode())
    pattern = rb"-?[0-9]+(?:\.[0-9]+)?"

    def __init__(
        self, name: str, distribution: str, law: Law, low: float, high: float, decimals: int
    ) -> None:
        self.name, self.distribution, self.decimals = name, distribution, decimals
        self._law, self._low, self._high = law, low, high
        self.half_step = 0.5 * 10.0**-decimals
        self._below, top = map(float, law.cdf([low - self.half_step, high + self.half_step]))
        self.mass = top - self._below
        if not self.mass > 1e-9:
            raise ValueError("the distribution has almost no values between min and max")
        ends = self._quantiles([0, 1])
        if not all(map(math.isfinite, ends)):
            raise ValueError("the distribution's values overflow; give min and max")
        self.starts = (b"0", b"-") if ends[0] < 0 else (b"0",)  # "0" stands for any digit
        self.slot = Slot(max(map(self.text, ends), key=len))
        self.slot.shape, self.width = self, len(self.slot)

    def _quantiles(self, shares: Sequence[float]) -> list[float]:
        inner = [min(max(self._below + s * self.mass, _UNBOUNDED_TAIL), 1 - _UNBOUNDED_TAIL) for s in shares]
        values = (round(float(value), self.decimals) for value in self._law.ppf(inner))
        return [min(max(value, self._low), self._high) + 0.0 for value in values]  # adding 0 turns -0 into 0

    def text(self, value: float) -> bytes:
        return b"%.*f" % (self.decimals, value)

    def sample(self, count: int, rng: random.Random) -> list[float]:
        """Stratified: one value from each of `count` equally likely slices, in random order."""
        shares = [(part + rng.random()) / count for part in range(count)]
        rng.shuffle(shares)
        return self._quantiles(shares)

    def values(self, rng: random.Random) -> Iterator[float]:
        """For when the count is not known in advance."""
        while True:
            yield from self.sample(_BLOCK, rng)

    def share_below(self, values: Sequence[float]) -> list[float]:
        return [min(max((float(share) - self._below) / self.mass, 0), 1) for share in self._law.cdf(values)]

    def distance(self, sample: Sequence[float]) -> float:
        """The Kolmogorov-Smirnov distance, taken on both sides of each step."""
        counts = sorted(collections.Counter(sample).items())
        before = self.share_below([value - self.half_step for value, _ in counts])
        after = self.share_below([value + self.half_step for value, _ in counts])
        seen, worst = 0, 0.0
        for (_, count), low, high in zip(counts, before, after, strict=True):
            worst = max(worst, abs(seen / len(sample) - low), abs((seen + count) / len(sample) - high))
            seen += count
        return worst


def fill(pieces: Sequence[bytes], values: Mapping[str, Iterator[float]]) -> bytes:
    """The pieces joined, with the next of its placeholder's values in place of each slot."""
    return b"".join(
        piece.shape.text(next(values[piece.shape.name])) if isinstance(piece, Slot) else piece
        for piece in pieces
    )
