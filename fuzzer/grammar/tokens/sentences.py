"""Random sequences of tokens, of about a given size.

Taking each option and repeat half of the time makes a real language explode: an expression passes a dozen
levels of precedence, and each would add operands that do the same. So a derivation gets *fuel*, in tokens
over the fewest possible. It is handed down the tree in a few lumps, and a recursive rule that gets none takes
a shortest alternative.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fuzzer.grammar.rules import Alternative, Choice, Grammar, Item, Kind, Part, length, references
from fuzzer.grammar.tokens.lexicon import lexicon_of
from fuzzer.grammar.tokens.structure import Structure
from fuzzer.grammar.tokens.weights import Weights
from fuzzer.grammar.tokens.writer import Lexeme, Token

_LUMP = 8  # tokens of fuel
_EVEN_POWER = 0.2

# Factors in an alternative's weight.
_LONGER = 0.2  # it has more than the fewest tokens, in a rule that cannot use fuel
_LOOSER = 0.02  # it is an operand that binds no tighter than its operator, so a parser would regroup them

# Factors in an item's chance of a lump.
_OPTIONAL = 0.5
_FLAT = 0.2  # it can grow only by repetition, like a list of names
_LEFT_OPERAND = 0.2  # often it must be simple, as in an assignment


@dataclass(frozen=True, slots=True)
class _Option:
    index: int
    items: Alternative
    extra_tokens: float  # its fewest, over those of its rule
    extra_bytes: float
    leaf_weight: float
    growing_weight: float
    is_operator: bool  # it starts or ends with its own rule; the earlier binds tighter
    takers: list[int]  # the places of the items that can use fuel
    shares: list[float]  # their cumulative chances


class _Goal(NamedTuple):
    item: Item
    depth: int
    fuel: float
    operator: float = math.inf  # the alternative whose operand it is


class Sentences:
    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self._grammar, self._rng, self._structure = grammar, rng, Structure(grammar)
        self._weights = Weights(grammar, self._structure)
        self._structural = lexicon_of(grammar).structural
        self._options: dict[Part, list[_Option]] = {}

    def derive(
        self, parts: Sequence[Part], fuel: float, spare: float, evenly: bool
    ) -> tuple[list[Token | Lexeme], list[Choice], float]:
        """The tokens, the choices that led to them, and what is left of `spare` bytes over the fewest.

        With `evenly`, rare alternatives are nearly as likely as common ones.
        """
        grammar, power = self._grammar, _EVEN_POWER if evenly else 1
        tokens: list[Token | Lexeme] = []
        choices: list[Choice] = []
        pending = [_Goal(item, depth, fuel / len(parts)) for item, depth in reversed(parts)]
        # Rules that derive nothing use up no fuel, so the steps need a bound of their own.
        steps = 200 * (fuel + len(parts)) + 10_000
        while pending:
            item, depth, fuel, operator = pending.pop()
            steps -= 1
            if isinstance(item, bytes) or item not in self._structural:
                if not (tokens and isinstance(last := tokens[-1], Lexeme)):
                    tokens.append(last := Lexeme([]))
                last.parts.append((item, depth))
            elif (rule := grammar.rules[item]).kind is Kind.TOKEN:
                tokens.append(Token(item, depth))
            elif steps < 0 and not grammar.shortest(depth)[item]:
                continue
            elif rule.kind is Kind.REPEAT:
                each = grammar.shortest(depth - 1)[rule.item]
                choices.append((item, 0))
                if turns := min(self._turns(rule.item, fuel), int(spare // max(each, 1))):
                    choices.append((item, 1))
                    spare -= each * turns
                    pending += [
                        _Goal(rule.item, depth - 1, fuel / turns - self._structure.fewest[rule.item])
                    ] * turns
            else:
                options = [option for option in self._options_at(item, depth) if option.extra_bytes <= spare]
                weights = [self._weight(item, option, fuel, operator) ** power for option in options]
                option = self._rng.choices(options, weights if any(weights) else None)[0]
                choices.append((item, option.index))
                spare -= option.extra_bytes
                pending += reversed(list(self._goals(item, option, depth - 1, fuel - option.extra_tokens)))
        return tokens, choices, spare

    def _turns(self, item: int, fuel: float) -> int:
        if fuel < 1:
            return 0
        each = max(self._structure.fewest[item], 1) + (0 if self._structure.bounded[item] else _LUMP)
        return 1 + int(self._rng.random() ** 2 * fuel / each)

    def _weight(self, number: int, option: _Option, fuel: float, operator: float) -> float:
        if self._structure.bounded[number]:
            return option.leaf_weight * (_LONGER if option.extra_tokens else 1)
        if fuel < 1:
            return 0 if option.extra_tokens else option.leaf_weight
        # An alternative that would waste most of the fuel, or that needs more than there is, is less likely.
        left = fuel - option.extra_tokens
        if left >= 0 and not option.takers:
            return option.leaf_weight / (1 + left) ** (1 if option.items else 2)
        weight = option.growing_weight * (_LOOSER if option.is_operator and option.index >= operator else 1)
        return weight if left >= 0 else weight * (fuel / option.extra_tokens) ** 2

    def _goals(self, number: int, option: _Option, depth: int, fuel: float) -> Iterator[_Goal]:
        shares = [0.0] * len(option.items)
        if fuel >= 1 and option.takers:
            lumps = 1 + int(max(self._rng.random() + math.sqrt(fuel / _LUMP) - 0.5, 0))
            for at in self._rng.choices(option.takers, cum_weights=option.shares, k=lumps):
                shares[at] += fuel / lumps
        for at, (item, share) in enumerate(zip(option.items, shares, strict=True)):
            is_operand = item == number and at in (0, len(shares) - 1)
            yield _Goal(item, depth, share, option.index if is_operand else math.inf)

    def _options_at(self, number: int, depth: int) -> list[_Option]:
        if (number, depth) not in self._options:
            self._options[number, depth] = list(self._fitting(number, depth))
        return self._options[number, depth]

    def _fitting(self, number: int, depth: int) -> Iterator[_Option]:
        grammar, structure = self._grammar, self._structure
        least, lengths = grammar.shortest(depth)[number], grammar.shortest(depth - 1)
        alternatives = enumerate(grammar.rules[number].alternatives)
        fitting = {index: items for index, items in alternatives if length(items, lengths) < math.inf}
        fewest = min(length(items, structure.fewest) for items in fitting.values())
        for index, items in fitting.items():
            takers = {at: item for at, item in enumerate(references(items)) if not structure.bounded[item]}
            # The higher a level of precedence, the more often it passes its fuel on, or none would arrive.
            rung = 1 + 2 * structure.height(structure.core(items)) * structure.is_rung(number, items)
            yield _Option(
                index,
                items,
                length(items, structure.fewest) - fewest,
                length(items, lengths) - least,
                self._weights.as_leaf(number, index),
                self._weights.usual(number, index) * rung,
                number in (*items[:1], *items[-1:]),
                list(takers),
                list(itertools.accumulate(self._share(number, items, *taker) for taker in takers.items())),
            )

    def _share(self, number: int, items: Alternative, at: int, item: int) -> float:
        structure = self._structure
        share = _FLAT if structure.flat[item] else 1
        if structure.fewest[item]:
            return share * (_LEFT_OPERAND if item == number and not at else 1)
        levels_below = 0 if structure.is_list(item) else structure.height(structure.core(items))
        return share * _OPTIONAL / (1 + levels_below)
