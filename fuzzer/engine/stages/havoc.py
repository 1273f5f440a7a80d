"""Random mutation of one seed for one round, with a bandit over mixes of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.evaluator import Gain
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.schedulers.corpus import CorpusEntry, TokenList
from fuzzer.engine.state import FuzzerState
from fuzzer.mutators.batch import unpack
from fuzzer.target.native import ffi, lib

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


@dataclass(frozen=True)
class Mix:
    name: str  # for the queue's file names
    operators: Sequence[int]
    stack_bits: int  # the base-2 logarithm of the most that are stacked
    # Mutate a mutant of the seed. One that shows nothing new may still reach comparisons that the seed does
    # not, and only its own trace has their operands.
    steps_aside: bool = False


MIXES = (
    Mix("havoc", _ALL, 1),
    Mix("havoc", _ALL, 3),
    Mix("values", [*_VALUES, lib.FF_OPERAND], 2),
    Mix("blocks", _BLOCKS + _RARE, 1),
    Mix("tokens", _TOKENS, 1),
    Mix("splice", _SPLICES, 1),
    Mix("aside", _VALUES + 2 * _TOKENS, 0, steps_aside=True),
)
_STEP = Mix("", [*[lib.FF_OPERAND] * 4, lib.FF_REPEAT, lib.FF_SPLICE_PHRASE], 0)
_SWAPS, _RECORDS_A_SITE = 128, (4, 4, 16, 64)


class Havoc:
    def __init__(self, state: FuzzerState, dictionary: Sequence[bytes]) -> None:
        self._state, self._c = state, state.executor.c
        self._bandit = Bandit(state.rng, 0.9995)
        for _ in MIXES:
            self._bandit.add()
        self._c.havoc.swaps = self._swaps = ffi.new("struct ff_swap[]", _SWAPS)
        self._dictionary = dictionary
        self._load_tokens()
        state.evaluator.on_growth.append(self._load_tokens)

    def _load_tokens(self) -> None:
        graph = self._state.executor.graph
        self._tokens = [TokenList(self._c.havoc.tokens[index]) for index in range(3)]
        for listed, tokens in zip(
            self._tokens, (self._dictionary, graph.compared_constants(), graph.words()), strict=True
        ):
            for token in tokens:
                listed.append(token)

    def _aim(self, data: bytes, mix: Mix) -> None:
        havoc = self._c.havoc
        havoc.operators = self._operators = ffi.new("uint8_t[]", mix.operators)
        havoc.operator_count, havoc.stack_bits, havoc.swap_count = len(mix.operators), mix.stack_bits, 0
        if lib.FF_OPERAND in mix.operators:
            lib.ff_trace(self._c, data, len(data), self._state.random.choice(_RECORDS_A_SITE), ffi.NULL, 0)
            havoc.swap_count = lib.ff_collect_swaps(self._c, data, len(data), self._swaps, _SWAPS)

    def prepare(self, seed: CorpusEntry, mix: Mix, repair: Callable[[bytes], bytes] = bytes) -> bytes:
        """Set C up for `mix`, and return the input to mutate. `repair` works on a packed batch."""
        data = seed.data
        if mix.steps_aside:
            self._aim(data, _STEP)
            stepped = unpack(repair(self._state.executor.havoc_batch(data, self._c.max_input, 1)))
            # Were it to crash, so would nearly every mutant of it.
            if stepped and self._state.executor.run(stepped[0]) == lib.FF_COMPLETED:
                data = stepped[0]
        self._aim(data, mix)
        return data

    def run(self, seed: CorpusEntry, focus: Sequence[int] = ()) -> Gain:
        state, c = self._state, self._c
        mix = self._bandit.choose() if is_on(Technique.BANDITS) else state.random.randrange(len(MIXES))
        start = state.clock.now()
        runs = state.begin_round(seed)
        data = self.prepare(seed, MIXES[mix])
        c.havoc.focus = offsets = ffi.new("uint32_t[]", focus)
        c.havoc.focus_count = len(offsets)
        before, began = c.executions, state.clock.now()
        lib.ff_run_havoc(c, data, len(data), runs)
        c.havoc.focus_count = 0
        if c.executions > before and not state.clock.counted:
            # What its mutants cost says more than its own run does.
            seed.cost_s = (seed.cost_s + (state.clock.now() - began) / (c.executions - before)) / 2
        gain = state.evaluate(MIXES[mix].name, seed)
        self._bandit.reward(mix, gain.wins, state.rounds_since(start))
        return gain
