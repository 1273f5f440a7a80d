"""Making bytes fewer and plainer, or a sequence of inputs shorter, for as long as a test still holds."""

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence

_FILLER = b"0"
# Passes that try every offset, or every two, run only on inputs this short.
_SLIDING_BYTES, _SLIDING_WIDTH, _EXHAUSTIVE_BYTES = 256, 8, 40
_COARSE_PARTS = 16
_MARK_BYTES, _MARKS = 3, 256


class _OutOfTimeError(Exception):
    pass


class _Shrinker:
    def __init__(self, data: bytes, holds: Callable[[bytes], bool], deadline: float) -> None:
        self.data, self._holds, self._deadline = data, holds, deadline
        self._refused: set[int] = set()

    def _attempt(self, candidate: bytes) -> bool:
        if candidate == self.data or hash(candidate) in self._refused:
            return False
        if time.monotonic() > self._deadline:
            raise _OutOfTimeError
        if self._holds(candidate):
            self.data = candidate
            return True
        self._refused.add(hash(candidate))
        return False

    def _delete(self, width: int, step: int) -> None:
        # From the end: most formats bear losing their tail, and the offsets still to try do not move.
        end = len(self.data)
        while end > 0:
            start = max(end - width, 0)
            end = start if self._attempt(self.data[:start] + self.data[end:]) else end - step

    def delete_blocks(self, coarse: bool = False) -> None:
        width = 1 << len(self.data).bit_length()
        while width and not (coarse and width * _COARSE_PARTS < len(self.data)):
            self._delete(width, width)
            width //= 2

    def delete_repeats(self) -> None:
        """Cutting from some bytes to where they recur tends to remove whole records, of any length."""
        start = reach = 0
        while start < len(self.data):
            data, mark = self.data, self.data[start : start + _MARK_BYTES]
            ends = (data.rfind(mark), data.find(mark, start + reach), data.find(mark, start + 1))
            if not any(end > start and self._attempt(data[:start] + data[end:]) for end in ends):
                start += 1 + len(data) // _MARKS
            # Every success costs a crash, so the next cut tries for twice as much.
            reach = 2 * (len(data) - len(self.data))

    def fill(self, start: int, end: int) -> None:
        filled = self.data[:start] + _FILLER * (end - start) + self.data[end:]
        if filled != self.data and not self._attempt(filled) and end - start > 1:
            self.fill(start, (start + end) // 2)
            self.fill((start + end) // 2, end)

    def fill_by_value(self) -> None:
        """Bytes that must equal each other can only change together."""
        for value in sorted(set(self.data)):
            self._attempt(self.data.replace(bytes([value]), _FILLER))

    def delete_unaligned(self) -> None:
        if len(self.data) <= _SLIDING_BYTES:
            widest = len(self.data) if len(self.data) <= _EXHAUSTIVE_BYTES else _SLIDING_WIDTH
            for width in range(widest, 1, -1):
                self._delete(width, 1)

    def delete_pair(self) -> None:
        """Brackets and quotes go only in twos."""
        data = self.data
        if len(data) <= _EXHAUSTIVE_BYTES:
            for first, second in itertools.combinations(range(len(data)), 2):
                if self._attempt(data[:first] + data[first + 1 : second] + data[second + 1 :]):
                    return

    def collapse(self) -> None:
        """Where a part cannot go, one byte may stand in for it."""
        data = self.data
        if len(data) <= _EXHAUSTIVE_BYTES:
            for width in range(len(data), 1, -1):
                for start in range(len(data) - width + 1):
                    if self._attempt(data[:start] + _FILLER + data[start + width :]):
                        return

    def run(self) -> None:
        before = None
        while self.data != before:
            before = self.data
            self.delete_repeats()
            self.delete_blocks()
            self.fill(0, len(self.data))
            self.fill_by_value()
            # The dear passes wait until the cheap ones have done all that they can.
            for dear_pass in (self.delete_unaligned, self.delete_pair, self.collapse):
                if self.data == before:
                    dear_pass()


def shrink(data: bytes, holds: Callable[[bytes], bool], deadline: float, coarse: bool = False) -> bytes:
    """The least that was found by `deadline`, a time.monotonic(). With `coarse`, only large blocks go."""
    shrinker = _Shrinker(data, holds, deadline)
    with contextlib.suppress(_OutOfTimeError):
        if coarse:
            shrinker.delete_blocks(coarse=True)
        else:
            shrinker.run()
    return shrinker.data


def shorten(inputs: Sequence[bytes], holds: Callable[[list[bytes]], bool], deadline: float) -> list[bytes]:
    """Drop runs of inputs, the longest runs first, until no single one can go or `deadline` comes."""
    kept, width = list(inputs), (len(inputs) + 1) // 2
    while len(kept) > 1:
        start = 0
        while start < len(kept) and time.monotonic() < deadline:
            if (candidate := kept[:start] + kept[start + width :]) and holds(candidate):
                kept = candidate
            else:
                start += width
        if width == 1:
            break
        width = (min(width, len(kept)) + 1) // 2
    return kept
