"""Inputs with no model: the three kinds that a strategy yields, made from the grammar alone."""

import random
from collections.abc import Callable, Sequence

from fuzzer.grammar import batch
from fuzzer.grammar.rules import Grammar
from fuzzer.grammar.strategies.checks import Drawn
from fuzzer.grammar.strategies.strategy_runner import DEFAULT_MIX, KINDS, MAX_INPUT_BYTES

_DRAWS_PER_INPUT = 3  # some are repeats
_LONGEST_EDIT = 8
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
# Control characters; UTF-8 that is cut, overlong, a surrogate or out of range; and the limits of integers.
_HOSTILE = (
    *(b"\0", b"\x01", b"\x1b", b"\x7f", b"\r", b"\x80", b"\xff\xff\xff\xff"),
    *(b"\xe2\x82", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"),
    *(b"-1", b"2147483648", b"4294967296", b"18446744073709551616"),
)


def _span(data: bytes, rng: random.Random) -> tuple[int, int]:
    start = rng.randrange(len(data) or 1)
    return start, start + rng.randint(1, _LONGEST_EDIT)


def _near_miss(data: bytes, literals: Sequence[bytes], rng: random.Random) -> bytes:
    """With one fault: a piece is dropped, doubled or replaced, a literal is added, or the end is cut off."""
    start, end = _span(data, rng)
    before, piece, after, literal = data[:start], data[start:end], data[end:], rng.choice(literals)
    edits = (after, piece * 2 + after, literal + after, literal + piece + after, b"")
    return before + rng.choice(edits)


def _hostile(data: bytes, rng: random.Random) -> bytes:
    """With hostile bytes, a byte-order mark, or a piece repeated into a long token or a deep nesting."""
    start, end = _span(data, rng)
    draw = rng.random()
    if draw < 0.1:
        return rng.choice(_BYTE_ORDER_MARKS) + data
    added = data[start:end] * (1 << rng.randint(5, 13)) if draw < 0.4 else rng.choice(_HOSTILE)
    return (data[:start] + added + data[start:])[:MAX_INPUT_BYTES]


def baseline_inputs(grammar: Grammar, count: int, seed: int) -> list[Drawn]:
    """Up to `count` distinct inputs in the default mix, shuffled."""
    rng, literals = random.Random(seed), sorted(grammar.literals) or [b" "]
    makers: tuple[Callable[[bytes], bytes], ...] = (
        bytes,
        lambda data: _near_miss(data, literals, rng),
        lambda data: _hostile(data, rng),
    )
    others = [count * share // sum(DEFAULT_MIX) for share in DEFAULT_MIX[1:]]
    kinds: dict[bytes, str] = {}
    for kind, make, share in zip(KINDS, makers, (count - sum(others), *others), strict=True):
        wanted = len(kinds) + share
        for data in batch.draw(grammar, batch.Recipe(share * _DRAWS_PER_INPUT, rng.getrandbits(32))).inputs:
            if len(kinds) < wanted:
                kinds.setdefault(make(data), kind)
    inputs = [Drawn(kind, data) for data, kind in kinds.items()]
    rng.shuffle(inputs)
    return inputs
