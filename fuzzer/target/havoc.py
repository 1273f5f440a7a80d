"""The C core's havoc mutator: its operators, its tokens, and the inputs that it splices from."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuzzer.target.native import ffi, lib, pointer

_SWAPS = 128


def operators(names: str) -> bytes:
    """A list of operators, named as in native/havoc.h less the prefix. Repeating one gives it more weight."""
    return bytes(getattr(lib, f"FF_{name}") for name in names.split())


class TokenList:
    """Byte strings laid out for C, which reads them in place."""

    def __init__(self, destination: Any, items: Iterable[bytes] = ()) -> None:
        self._destination = destination
        self._kept: list[bytes] = []
        self._items = ffi.new("struct ff_bytes[]", 16)
        destination.count = 0
        for data in items:
            self.append(data)

    def append(self, data: bytes) -> None:
        if len(self._kept) == len(self._items):
            larger = ffi.new("struct ff_bytes[]", 2 * len(self._kept))
            ffi.memmove(larger, self._items, ffi.sizeof(self._items))
            self._items = larger
        self._kept.append(data)
        self.replace(len(self._kept) - 1, data)
        self._destination.items, self._destination.count = self._items, len(self._kept)

    def replace(self, index: int, data: bytes) -> None:
        self._kept[index] = data
        self._items[index] = (ffi.from_buffer("uint8_t[]", data), len(data))


class HavocMutator:
    """Part of an `Executor`. It keeps alive everything that the C mutator points at."""

    def __init__(self, c: Any) -> None:
        self._c = c
        self.splice_inputs = TokenList(c.havoc.corpus)
        c.havoc.swaps = self._swaps = ffi.new("struct ff_swap[]", _SWAPS)

    def seed(self, random_state: int) -> None:
        self._c.havoc.random.state = random_state

    def set_tokens(self, *lists: Iterable[bytes]) -> None:
        """The user's dictionary, the constants that the target compares with, and its other strings."""
        self._tokens = [TokenList(*pair) for pair in zip(self._c.havoc.tokens, lists, strict=True)]

    def select(self, chosen: bytes, stack_bits: int) -> None:
        """Draw from these operators, or from all if there are none. A mutant gets up to 2**stack_bits."""
        havoc = self._c.havoc
        havoc.operators = self._operators = ffi.from_buffer("uint8_t[]", chosen)
        havoc.operator_count, havoc.stack_bits, havoc.swap_count = len(chosen), stack_bits, 0

    def collect_operands(self, data: bytes, budget: int, is_encoded: bool = False) -> None:
        """Trace `data`, and give the OPERAND operator a sample of what was compared.

        The sample leaves out numbers that are not in `data`, unless it `is_encoded`.
        """
        lib.ff_trace(self._c, data, len(data), budget, ffi.NULL, 0)
        searched = ffi.NULL if is_encoded else data
        self._c.havoc.swap_count = lib.ff_collect_swaps(self._c, searched, len(data), self._swaps, _SWAPS)

    def hints(self) -> bytes:
        """Those operands and a sample of the tokens, for LLVMFuzzerMutate in another process."""
        hints = ffi.new("struct ff_hints *")
        lib.ff_sample_hints(ffi.addressof(self._c.havoc), hints)
        return bytes(ffi.buffer(hints))

    def run(self, data: bytes, count: int, focus: Sequence[int] = ()) -> None:
        """Run up to `count` mutants of `data`. Most changes land on the offsets in `focus`, if it has any."""
        self._c.havoc.focus = offsets = ffi.new("uint32_t[]", focus)
        self._c.havoc.focus_count = len(offsets)
        lib.ff_run_havoc(self._c, data, len(data), count)
        self._c.havoc.focus_count = 0

    def mutants(self, data: bytes, capacity: int, count: int) -> bytes:
        """Up to `count` mutants of `data` as a packed batch, without running them."""
        room = np.empty(min(count * (capacity + 4), (1 << 20) + capacity), np.uint8)
        size = lib.ff_pack_havoc(
            self._c, data, len(data), capacity, count, pointer("uint8_t", room), len(room)
        )
        return room[:size].tobytes()
