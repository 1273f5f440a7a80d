"""The text of one token. Plain spellings are favoured: ASCII over the rest, and characters over escapes."""

import enum
import functools
import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzer.grammar.characters import Characters
from fuzzer.grammar.generator import run_length
from fuzzer.grammar.rules import Alternative, Choice, Grammar, Kind, Part, length
from fuzzer.grammar.shapes import Shape

_EXOTIC_SHARE = 0.01  # of choices go to the alternatives that cannot start with plain ASCII
_OPTION_SHARE = 0.25  # how often an optional piece is there, and a repeat of pieces has one more
_FREE_STEPS = 2000  # after this many, a token is finished in the shortest way
_FREE_RECURSIONS = 16  # and after this many, since a nested comment can otherwise branch without end


class Bias(enum.IntEnum):
    """How much plain spellings are favoured. The weight of each choice is raised to this power."""

    NONE = 0
    USUAL = 1
    STRONG = 2  # for names, of which an input has many, and in which escapes are seldom legal


@dataclass(frozen=True)
class Spelling:
    pieces: list[bytes]
    choices: list[Choice]


class Speller:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._initials: dict[int, frozenset[bytes]] = {}
        self._is_recursive = functools.cache(grammar.is_recursive)
        self._options: dict[tuple[int, int, Bias], tuple[list[int], list[float], list[float]]] = {}

    def _initials_of(self, items: Alternative) -> frozenset[bytes]:
        """The plain ASCII characters that they can start with."""
        found: frozenset[bytes] = frozenset()
        for item in items:
            if isinstance(item, bytes):
                return found | frozenset(Characters([(item[0], item[0])]).plain)
            if item not in self._initials:
                self._initials[item] = frozenset()  # in case it is left-recursive
                rule = self._grammar.rules[item]
                own = [b"0"] if isinstance(rule.leaf, Shape) else rule.leaf.plain if rule.leaf else []
                self._initials[item] = frozenset(own).union(*map(self._initials_of, rule.alternatives))
            found |= self._initials[item]
            if self._grammar.shortest()[item]:
                break
        return found

    def _weights(self, alternatives: Sequence[Alternative]) -> list[float]:
        """As if the first character were drawn from those of all the alternatives together."""
        counts = [len(self._initials_of(items)) for items in alternatives]
        plain = sum(counts)
        exotic = sum(bool(items) and not count for items, count in zip(alternatives, counts, strict=True))
        empty = 1 / _OPTION_SHARE - 1
        return [
            count / plain if count else _EXOTIC_SHARE / exotic if items else empty
            for items, count in zip(alternatives, counts, strict=True)
        ]

    def _options_at(self, number: int, depth: int, bias: Bias) -> tuple[list[int], list[float], list[float]]:
        """The alternatives that fit the depth, their cumulative weights, and their bytes over the least."""
        if (number, depth, bias) not in self._options:
            alternatives = self._grammar.rules[number].alternatives
            least, lengths = self._grammar.shortest(depth)[number], self._grammar.shortest(depth - 1)
            fitting = [n for n, items in enumerate(alternatives) if length(items, lengths) < math.inf]
            weights = self._weights([alternatives[n] for n in fitting])
            extras = [length(alternatives[n], lengths) - least for n in fitting]
            sums = list(itertools.accumulate(weight**bias for weight in weights))
            self._options[number, depth, bias] = fitting, sums, extras
        return self._options[number, depth, bias]

    def _turns(self, item: int, rng: random.Random) -> int:
        if not self._initials_of((item,)):
            return int(rng.random() < _EXOTIC_SHARE)
        if self._grammar.shortest()[item] == 1:
            return run_length(rng)
        return int(math.log(1 - rng.random(), _OPTION_SHARE))

    def spell(
        self, parts: Sequence[Part], rng: random.Random, spare: float, bias: Bias = Bias.USUAL
    ) -> Spelling:
        """At most `spare` bytes over the shortest."""
        grammar, spelling = self._grammar, Spelling([], [])
        pending, steps, recursions = list(reversed(parts)), 0, 0
        while pending:
            item, depth = pending.pop()
            if isinstance(item, bytes):
                spelling.pieces.append(item)
                continue
            rule, steps = grammar.rules[item], steps + 1
            recursions += self._is_recursive(item)
            if steps > _FREE_STEPS or recursions > _FREE_RECURSIONS:
                spare = 0
                if not grammar.shortest(depth)[item]:
                    continue
            if isinstance(rule.leaf, Shape):
                spelling.pieces.append(rule.leaf.slot)
            elif rule.leaf:
                spelling.pieces.append(rule.leaf.draw(rng, spare, plain=bias is not Bias.NONE))
                spare -= len(spelling.pieces[-1]) - rule.leaf.width
            elif rule.kind is Kind.REPEAT:
                each = grammar.shortest(depth - 1)[rule.item]
                spelling.choices.append((item, 0))
                if turns := min(self._turns(rule.item, rng), int(spare // max(each, 1))):
                    spelling.choices.append((item, 1))
                    spare -= each * turns
                    pending += [(rule.item, depth - 1)] * turns
            else:
                fitting, weights, extras = self._options_at(item, depth, bias)
                at = rng.choices(range(len(fitting)), cum_weights=weights)[0]
                if extras[at] > spare:
                    at = rng.choice([n for n, extra in enumerate(extras) if extra <= spare])
                spare -= extras[at]
                spelling.choices.append((item, fitting[at]))
                pending += [(child, depth - 1) for child in reversed(rule.alternatives[fitting[at]])]
        return spelling
