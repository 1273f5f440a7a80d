"""One round of random mutation on one entry, with a bandit that chooses the mix of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.feedback.evaluator import Gain
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.state import FuzzerState
from fuzzer.mutators.batch import unpack
from fuzzer.target.executor import RunStatus
from fuzzer.target.havoc import operators

_OPERAND = operators("OPERAND")  # replaces a value that the target compared with what it compared it to
_VALUES = operators("FLIP_BIT SET_BYTE SET_BYTE SET_BOUNDARY SET_BOUNDARY ADD")
_BLOCKS = operators("INSERT_BYTES INSERT_RUN ERASE ERASE COPY_OVER COPY_INSERT")
_RARE = operators("TRUNCATE REPEAT SWAP NUMBER_TEXT")
_TOKENS = operators("TOKEN_OVER TOKEN_INSERT TOKEN_FOR_WORD OPERAND OPERAND")
_SPLICES = operators("SPLICE_OVER SPLICE_INSERT SPLICE_TAIL SPLICE_PHRASE SPLICE_PHRASE")
_ALL = 2 * (_VALUES + _BLOCKS + _TOKENS) + _RARE + _SPLICES


@dataclass(frozen=True)
class Mix:
    name: str  # for the queue's file names
    operators: bytes
    stack_bits: int  # a mutant gets up to 2**stack_bits operators
    # Mutate a mutant of the entry. A mutant with no new coverage may still reach comparisons with other
    # operands than the entry's, and only its own trace shows them.
    two_steps: bool = False


MIXES = (
    Mix("havoc", _ALL, 1),
    Mix("havoc", _ALL, 3),
    Mix("values", _VALUES + _OPERAND, 2),
    Mix("blocks", _BLOCKS + _RARE, 1),
    Mix("tokens", _TOKENS, 1),
    Mix("splice", _SPLICES, 1),
    Mix("aside", _VALUES + 2 * _TOKENS, 0, two_steps=True),
)
_FIRST_STEP = Mix("", 4 * _OPERAND + operators("REPEAT SPLICE_PHRASE"), 0)
# The mix that finds most edges, often tokens, takes nearly every round, though it seldom breaks a buffer. So
# under ASan this share of rounds has a mix chosen at random.
_RANDOM_MIX_SHARE = 0.4
_RECORDS_A_SITE = (4, 4, 16, 64)


class Havoc:
    def __init__(self, state: FuzzerState, dictionary: Sequence[bytes]) -> None:
        self._state, self._mutator, self._dictionary = state, state.executor.havoc, dictionary
        self._bandit = Bandit(state.rng, 0.9995, len(MIXES))
        self._load_tokens()
        state.evaluator.on_growth.append(self._load_tokens)

    def _load_tokens(self) -> None:
        graph = self._state.executor.graph
        self._mutator.set_tokens(self._dictionary, graph.compared_constants(), graph.words())

    def _select(self, data: bytes, mix: Mix) -> None:
        self._mutator.select(mix.operators, mix.stack_bits)
        if _OPERAND in mix.operators:
            self._mutator.collect_operands(data, self._state.random.choice(_RECORDS_A_SITE))

    def prepare(self, entry: CorpusEntry, mix: Mix, repair: Callable[[bytes], bytes] = bytes) -> bytes:
        """Set the mutator up for `mix`, and return the input to mutate. `repair` works on a packed batch."""
        data, executor = entry.data, self._state.executor
        if mix.two_steps:
            self._select(data, _FIRST_STEP)
            stepped = unpack(repair(self._mutator.mutants(data, executor.max_input, 1)))
            # If the first step crashes, nearly every mutant of it would too.
            if stepped and executor.run(stepped[0]) is RunStatus.COMPLETED:
                data = stepped[0]
        self._select(data, mix)
        return data

    def _choose_mix(self) -> int:
        random, has_asan = self._state.random, self._state.executor.comparisons.has_fault_sites
        explores = has_asan and is_on(Technique.LEAST_SHARES) and random.random() < _RANDOM_MIX_SHARE
        return (
            random.randrange(len(MIXES))
            if explores or not is_on(Technique.BANDITS)
            else self._bandit.choose()
        )

    def run(self, entry: CorpusEntry, focus: Sequence[int] = ()) -> Gain:
        state, executor = self._state, self._state.executor
        mix = self._choose_mix()
        start, runs = state.mark(), state.begin_round(entry)
        data = self.prepare(entry, MIXES[mix])
        before, began = executor.executions, state.clock.now()
        self._mutator.run(data, runs, focus)
        if (done := executor.executions - before) and not state.clock.counted:
            # The cost of its mutants predicts the next round better than the entry's own run does.
            entry.cost_s = (entry.cost_s + (state.clock.now() - began) / done) / 2
        gain = state.evaluate(MIXES[mix].name, entry)
        self._bandit.reward(mix, gain.wins, state.rounds_since(start))
        return gain
