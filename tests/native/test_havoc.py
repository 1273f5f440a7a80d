"""Seeded property tests of the mutation operators."""

import os
import random

import pytest

from fuzzer.target.native import ffi, lib

ROUNDS = int(os.environ.get("FUZZER_TEST_ROUNDS", "1"))
OPERATORS = {
    name: value for name, value in ffi.typeof("enum ff_operator").relements.items() if "COUNT" not in name
}
SEED, TOKEN, OTHER = b"<item id=1234>some words here</item>", b"TOKEN", b"ALPHA BETA GAMMA DELTA"
GUARD = b"\xa5" * 32


def exact(data):
    """In an allocation of its own size, so that ASan sees a read past it."""
    return ffi.new("uint8_t[]", list(data))


class Havoc:
    def __init__(self, seed=1, operator=None, tokens=(TOKEN,), corpus=(OTHER,), focus=(), stack_bits=0):
        self.c = ffi.new("struct ff_havoc *", {"random": [seed], "stack_bits": stack_bits})
        self._kept = []
        if operator:
            self.c.operators, self.c.operator_count = self._keep(exact([OPERATORS[operator]])), 1
        for destination, items in ((self.c.tokens[0], tokens), (self.c.corpus, corpus)):
            rows = [(self._keep(exact(item)), len(item)) for item in items]
            destination.items, destination.count = self._keep(ffi.new("struct ff_bytes[]", rows)), len(rows)
        self.c.focus, self.c.focus_count = self._keep(ffi.new("uint32_t[]", list(focus))), len(focus)
        self.c.swaps = self._keep(ffi.new("struct ff_swap[]", [(4, 6, list(b"1234"), list(b"WANTED"))]))
        self.c.swap_count = 1

    def _keep(self, memory):
        self._kept.append(memory)
        return memory

    def mutate(self, data, capacity=256):
        room = GUARD + data.ljust(capacity, b"\x5a") + GUARD
        buffer = ffi.new("uint8_t[]", len(room))
        ffi.memmove(buffer, room, len(room))
        size = lib.ff_havoc_mutate(self.c, buffer + len(GUARD), len(data), capacity)
        after = ffi.buffer(buffer)[:]
        assert size <= capacity and after.startswith(GUARD) and after.endswith(GUARD)
        return after[len(GUARD) :][:size]

    def mutants(self, count=200):
        return [self.mutate(SEED) for _ in range(count * ROUNDS)]


@pytest.mark.parametrize("operator", [None, *OPERATORS])
def test_an_operator_keeps_within_its_buffer(operator):
    rng = random.Random(1)

    def piece():
        size = rng.choice((0, 1, 2, 7, 8, 40, 300, 5000))
        return (rng.choice((SEED, b"9", rng.randbytes(50))) * size)[:size]

    for seed in range(12 * ROUNDS):
        lists = [[piece()[:400] for _ in range(rng.randrange(3))] for _ in range(2)]
        focus = [rng.choice((0, 5, 6000, 2**32 - 1)) for _ in range(rng.randrange(3))]
        havoc = Havoc(seed, operator, *lists, focus, rng.randrange(6))
        for _ in range(60):
            data = piece()
            havoc.mutate(data, len(data) + rng.choice((0, 0, 1, 8, 5000)))


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operator_changes_its_input_in_many_ways(operator):
    mutants = Havoc(operator=operator).mutants()
    assert mutants.count(SEED) < len(mutants) / 4
    assert len(set(mutants)) > 1


@pytest.mark.parametrize("operator", [name for name in OPERATORS if name != "FF_INSERT_RUN"])
def test_no_operator_lets_unwritten_room_into_its_result(operator):
    assert not any(b"\x5a" * 3 in mutant for mutant in Havoc(operator=operator).mutants())


def differing_bits(mutant):
    return (int.from_bytes(mutant) ^ int.from_bytes(SEED)).bit_count()


def is_cut_from(short, long):
    return any(long[:at] + long[at + len(long) - len(short) :] == short for at in range(len(short) + 1))


PROMISES = {
    "FF_FLIP_BIT": lambda m: len(m) == len(SEED) and differing_bits(m) == 1,
    "FF_SET_BYTE": lambda m: sum(a != b for a, b in zip(m, SEED, strict=True)) <= 1,
    "FF_ADD": lambda m: sum(a != b for a, b in zip(m, SEED, strict=True)) <= 8,
    "FF_ERASE": lambda m: 0 < len(m) < len(SEED) and is_cut_from(m, SEED),
    "FF_TRUNCATE": lambda m: len(m) < len(SEED) and SEED.startswith(m),
    "FF_INSERT_BYTES": lambda m: len(m) > len(SEED) and is_cut_from(SEED, m),
    "FF_COPY_INSERT": lambda m: is_cut_from(SEED, m) and set(m) == set(SEED),
    "FF_REPEAT": lambda m: is_cut_from(SEED, m) and set(m) == set(SEED),
    "FF_SWAP": lambda m: len(m) == len(SEED) and set(m) <= set(SEED),
    "FF_NUMBER_TEXT": lambda m: m.translate(None, b"-0123456789") == SEED.replace(b"1234", b""),
    "FF_TOKEN_OVER": lambda m: TOKEN in m,
    "FF_TOKEN_INSERT": lambda m: m.replace(TOKEN, b"") == SEED != m,
    "FF_TOKEN_FOR_WORD": lambda m: TOKEN in m,
    "FF_OPERAND": lambda m: m in (SEED.replace(b"1234", b"WANTED"), SEED.replace(b"1234", b"WANTED1234")),
    "FF_SPLICE_INSERT": lambda m: is_cut_from(SEED, m) and set(m) <= set(SEED + OTHER),
    "FF_SPLICE_TAIL": lambda m: any(
        SEED.startswith(m[:at]) and OTHER.endswith(m[at:]) for at in range(len(m) + 1)
    ),
}


@pytest.mark.parametrize("operator", PROMISES)
def test_an_operator_does_what_its_name_says(operator):
    for mutant in Havoc(operator=operator).mutants():
        assert PROMISES[operator](mutant), mutant


def test_the_seed_decides_the_mutants():
    first = Havoc(1, stack_bits=3).mutants()
    assert first == Havoc(1, stack_bits=3).mutants() != Havoc(2, stack_bits=3).mutants()


def test_most_mutations_land_on_the_focus():
    mutants = Havoc(operator="FF_FLIP_BIT", focus=[20]).mutants()
    assert sum(mutant[20] != SEED[20] for mutant in mutants) > len(mutants) / 2
