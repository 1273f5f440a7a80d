"""Random mutation of one seed for one round, with a bandit over mixes of operators."""

from collections.abc import Sequence

from fuzzer.engine.bandit import Bandit
from fuzzer.engine.corpus import Seed, TokenList
from fuzzer.engine.intake import Gain
from fuzzer.engine.native import ffi, lib
from fuzzer.engine.workbench import Workbench

_VALUES = [
    lib.FF_FLIP_BIT,
    lib.FF_SET_BYTE,
    lib.FF_SET_BYTE,
    lib.FF_SET_BOUNDARY,
    lib.FF_SET_BOUNDARY,
    lib.FF_ADD,
]
_BLOCKS = [
    lib.FF_INSERT_BYTES,
    lib.FF_INSERT_RUN,
    lib.FF_ERASE,
    lib.FF_ERASE,
    lib.FF_COPY_OVER,
    lib.FF_COPY_INSERT,
]
_RARE = [lib.FF_TRUNCATE, lib.FF_REPEAT, lib.FF_SWAP, lib.FF_NUMBER_TEXT]
_TOKENS = [lib.FF_TOKEN_OVER, lib.FF_TOKEN_INSERT, lib.FF_TOKEN_FOR_WORD, lib.FF_OPERAND, lib.FF_OPERAND]
_SPLICES = [
    lib.FF_SPLICE_OVER,
    lib.FF_SPLICE_INSERT,
    lib.FF_SPLICE_TAIL,
    lib.FF_SPLICE_PHRASE,
    lib.FF_SPLICE_PHRASE,
]
_ALL = 2 * (_VALUES + _BLOCKS + _TOKENS) + _RARE + _SPLICES

# A name for the queue's file names, the operators, and the base-2 logarithm of the most that are stacked.
_MIXES = (
    ("havoc", _ALL, 1),
    ("havoc", _ALL, 3),
    ("values", [*_VALUES, lib.FF_OPERAND], 2),
    ("blocks", _BLOCKS + _RARE, 1),
    ("tokens", _TOKENS, 1),
    ("splice", _SPLICES, 1),
)
_SWAPS, _RECORDS_A_SITE = 128, 6


class Havoc:
    def __init__(self, bench: Workbench, dictionary: Sequence[bytes]) -> None:
        self._bench, self._c = bench, bench.search.c
        self._bandit = Bandit(bench.rng, 0.9995)
        self._operators = [ffi.new("uint8_t[]", operators) for _, operators, _ in _MIXES]
        for _ in _MIXES:
            self._bandit.add()
        self._c.havoc.swaps = self._swaps = ffi.new("struct ff_swap[]", _SWAPS)
        self._dictionary = dictionary
        self._load_tokens()
        bench.intake.on_growth.append(self._load_tokens)

    def _load_tokens(self) -> None:
        graph = self._bench.search.graph
        self._tokens = [TokenList(self._c.havoc.tokens[index]) for index in range(3)]
        for listed, tokens in zip(
            self._tokens, (self._dictionary, graph.compared_constants(), graph.words()), strict=True
        ):
            for token in tokens:
                listed.append(token)

    def prepare(self, seed: Seed, mix: int) -> None:
        """Set C up to mutate `seed`."""
        havoc, (_, operators, stack_bits) = self._c.havoc, _MIXES[mix]
        havoc.operators, havoc.operator_count, havoc.stack_bits = (
            self._operators[mix],
            len(operators),
            stack_bits,
        )
        havoc.swap_count = 0
        if lib.FF_OPERAND in operators:
            lib.ff_trace(self._c, seed.data, len(seed.data), _RECORDS_A_SITE, ffi.NULL, 0)
            havoc.swap_count = lib.ff_collect_swaps(self._c, seed.data, len(seed.data), self._swaps, _SWAPS)

    def run(self, seed: Seed, focus: Sequence[int] = ()) -> Gain:
        bench, c = self._bench, self._c
        mix, start = self._bandit.choose(), bench.clock.now()
        runs = bench.begin_round(seed)
        self.prepare(seed, mix)
        c.havoc.focus = offsets = ffi.new("uint32_t[]", focus)
        c.havoc.focus_count = len(offsets)
        before, began = c.executions, bench.clock.now()
        lib.ff_run_havoc(c, seed.data, len(seed.data), bench.capacity(seed), runs)
        c.havoc.focus_count = 0
        if c.executions > before and not bench.clock.counted:
            # What its mutants cost says more than its own run does.
            seed.cost_s = (seed.cost_s + (bench.clock.now() - began) / (c.executions - before)) / 2
        gain = bench.absorb(_MIXES[mix][0], seed)
        self._bandit.reward(mix, gain.wins, bench.rounds_since(start))
        return gain
