"""Random derivations within bounds on depth and length.

Choosing alternatives evenly gives mostly tiny inputs and a few enormous ones. So a derivation gets *fuel*,
which is shared out down the tree: while it lasts, alternatives that can grow are preferred, and after it they
are avoided.
"""

import math
import random
from dataclasses import dataclass

from fuzzer.grammar.rules import Alternative, Choice, Grammar, Kind, Part, length, references
from fuzzer.grammar.shapes import Shape

_MEAN_RUN = 3.0
_LONG_RUN_SHARE, _LONG_RUN = 0.01, 300
_HALF_EAGER_FUEL = 8.0  # with this much, growth is forced half of the time
_IDLE_GROWTH = 0.25  # how often a rule with no fuel still chooses freely
# Each such choice is made on credit. Without a limit, a ladder of precedence levels would grow without end.
_MOST_DEBT = 2
_BYTES_PER_FUEL, _LEAST_FUEL = 32, 24


@dataclass(frozen=True, slots=True)
class _Option:
    number: int
    reversed_items: Alternative
    extra: float  # its shortest length, over that of its rule
    growing: int  # how many of its items can grow
    recursive: bool


def run_length(rng: random.Random) -> int:
    """How many characters a repeat has: mostly a few, and now and then more than a buffer holds."""
    return int(rng.expovariate(1 / (_LONG_RUN if rng.random() < _LONG_RUN_SHARE else _MEAN_RUN)))


class Generator:
    """For a grammar that describes bytes. A derivation is a list of pieces, with slots for placeholders."""

    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self._grammar, self._rng = grammar, rng
        self._loops = [
            number in below and not grammar.is_run(number) for number, below in enumerate(grammar.below)
        ]
        self._grows = [any(self._loops[other] for other in below) for below in grammar.below]
        self._options: dict[tuple[int, int], tuple[list[_Option], list[_Option], list[_Option], float]] = {}
        self.used: set[Choice] = set()  # each rule and alternative that was taken

    def fuel(self, max_length: int) -> float:
        return self._rng.random() * max(max_length / _BYTES_PER_FUEL, _LEAST_FUEL)

    def _options_at(
        self, number: int, depth: int
    ) -> tuple[list[_Option], list[_Option], list[_Option], float]:
        """All that fit the depth, those that grow, those that wind down, and the most that one needs."""
        grammar = self._grammar
        least, lengths = grammar.shortest(depth)[number], grammar.shortest(depth - 1)
        options = [
            _Option(
                index,
                items[::-1],
                length(items, lengths) - least,
                sum(self._grows[child] for child in references(items)),
                any(number in grammar.below[child] for child in references(items)),
            )
            for index, items in enumerate(grammar.rules[number].alternatives)
            if length(items, lengths) < math.inf
        ]
        calm = [o for o in options if not o.recursive or not o.extra]
        found = options, [o for o in options if o.growing], calm, max(o.extra for o in options)
        self._options[number, depth] = found
        return found

    def _repeats(self, number: int, fuel: float) -> int:
        rng, fuel = self._rng, max(fuel, 0)
        if self._loops[number]:
            most = fuel**0.6 if self._grows[self._grammar.rules[number].item] else min(fuel, 8)
            return int(rng.random() * (most + 2) + min(most / 3, 2))
        return run_length(rng)

    def derive(self, parts: list[Part], fuel: float, max_length: int) -> list[bytes] | None:
        """Expand each item within the depth beside it. None if the bounds cannot be kept."""
        grammar, rng, out = self._grammar, self._rng, []
        rules, chance, known, use = grammar.rules, rng.random, self._options, self.used.add
        spare = max_length - grammar.least_length(parts)
        if spare < 0:
            return None
        pending = [(item, depth, fuel / len(parts)) for item, depth in reversed(parts)]
        # Rules that derive nothing use up no length, so the steps need a bound of their own.
        steps = 20 * max_length + 1000
        while pending:
            item, depth, fuel = pending.pop()
            if isinstance(item, bytes):
                out.append(item)
                continue
            rule = rules[item]
            steps -= 1
            if steps < 0 and not grammar.shortest(depth)[item]:
                continue
            if isinstance(rule.leaf, Shape):
                out.append(rule.leaf.slot)
            elif rule.leaf:
                out.append(rule.leaf.draw(rng, spare))
                spare -= len(out[-1]) - rule.leaf.width
            elif rule.kind is Kind.REPEAT:
                each, count = grammar.shortest(depth - 1)[rule.item], self._repeats(item, fuel)
                count = 0 if each > spare else min(count, int(spare // each)) if each else count
                use((item, 0))
                if count:
                    use((item, 1))
                    spare -= each * count
                    pending += [(rule.item, depth - 1, max(fuel / count - 1, 0))] * count
            else:
                options, growing, calm, most = known.get((item, depth)) or self._options_at(item, depth)
                if fuel < 1:
                    options = calm if chance() > _IDLE_GROWTH or fuel <= -_MOST_DEBT else options
                elif growing and chance() * (fuel + _HALF_EAGER_FUEL) < fuel:
                    options = growing
                if most > spare:
                    options = [o for o in options if o.extra <= spare] or [o for o in calm if not o.extra]
                option = options[int(chance() * len(options))]
                use((item, option.number))
                spare -= option.extra
                if fuel < 1 and option.recursive and option.extra:
                    fuel = min(fuel, 0) - 1
                elif fuel > 0:
                    fuel = max(fuel - option.recursive, 0) / (option.growing or 1)
                pending += [(child, depth - 1, fuel) for child in option.reversed_items]
        return out
