"""Sets of characters: drawing one, and matching one."""

import bisect
import functools
import random
import re
from collections.abc import Iterable

Range = tuple[int, int]  # both ends belong to it

# Surrogates have no UTF-8 form.
_EVERYTHING = ((0, 0xD7FF), (0xE000, 0x10FFFF))
_PRINTABLE_SHARE, _PLAIN_SHARE = 0.98, 0.995
_WIDE = 16  # printable characters


class Characters:
    def __init__(self, ranges: Iterable[Range]) -> None:
        merged: list[Range] = []
        for low, high in sorted(ranges):
            if merged and low <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
            else:
                merged.append((low, high))
        self._given = merged
        clipped = ((max(low, a), min(high, b)) for low, high in merged for a, b in _EVERYTHING)
        self.ranges = [(low, high) for low, high in clipped if low <= high]
        self._ascii = bytes(code for low, high in self.ranges for code in range(low, min(high, 127) + 1))
        self._printable = [bytes([code]) for code in self._ascii if 32 <= code < 127 or code in b"\t\n\r"]
        # In a wide set, tabs and line breaks are mostly an oversight: few real strings may hold them.
        self.plain = [one for one in self._printable if one >= b" " or len(self._printable) < _WIDE]
        self._narrowest = chr(self.ranges[0][0]).encode() if self.ranges else b""
        self.width = len(self._narrowest)

    def inverted(self) -> "Characters":
        ends = [-1, *(end for pair in self.ranges for end in pair), 0x110000]
        gaps = zip(ends[::2], ends[1::2], strict=True)
        return Characters((low + 1, high - 1) for low, high in gaps if high - low > 1)

    def after_high_surrogates(self) -> "Characters":
        """The characters whose UTF-16 form starts with one of the surrogates that were given."""
        highs = ((max(low, 0xD800) - 0xD800, min(high, 0xDBFF) - 0xD800) for low, high in self._given)
        return Characters((0x10000 + (a << 10), 0x103FF + (b << 10)) for a, b in highs if a <= b)

    def in_both_cases(self) -> "Characters":
        letters = (one.swapcase()[0] for one in self._printable)
        return Characters([*self._given, *((code, code) for code in letters)])

    def __contains__(self, character: str) -> bool:
        at = bisect.bisect(self.ranges, (ord(character), 0x110000))
        return at > 0 and ord(character) <= self.ranges[at - 1][1]

    def draw(self, rng: random.Random, spare: float, plain: bool = False) -> bytes:
        """At most `spare` bytes over `width`. Mostly printable ASCII, which a wide set would drown."""
        usual, share = (self.plain, _PLAIN_SHARE) if plain else (self._printable, _PRINTABLE_SHARE)
        if usual and rng.random() < share:
            return usual[int(rng.random() * len(usual))]
        low, high = rng.choice(self.ranges)
        # Uniform in the logarithm, so that each length of UTF-8 comes up.
        drawn = chr(low + int((high - low + 2) ** rng.random()) - 1).encode()
        return drawn if len(drawn) - self.width <= spare else self._narrowest

    @functools.cached_property
    def first_bytes(self) -> frozenset[int]:
        """Past ASCII, matching is lenient: a set with any such character takes them all."""
        return frozenset([*self._ascii, *(range(128, 256) if self.ranges[-1][1] > 127 else ())])

    @functools.cached_property
    def pattern(self) -> bytes:
        members = b"[%s]" % re.escape(bytes(sorted(self.first_bytes)))
        return b"(?:[\xc0-\xff][\x80-\xbf]{1,3}|%s)" % members if 128 in self.first_bytes else members
