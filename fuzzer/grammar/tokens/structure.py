"""What the shape of a grammar's parser rules says about them, counted in tokens."""

import math
from collections.abc import Callable

from fuzzer.grammar.rules import Alternative, Grammar, Kind, Role, length, references
from fuzzer.grammar.tokens.lexicon import lexicon_of

_LIST_SEPARATORS = ([(b",",)], [(b";",)])


class Structure:
    def __init__(self, grammar: Grammar) -> None:
        self._rules, self._children = grammar.rules, grammar.children
        structural = lexicon_of(grammar).structural
        self.parser_rules = [n for n in sorted(structural, reverse=True) if not grammar.rules[n].token]
        self._heights: dict[int, int] = {}
        self.fewest = self.solve(self._is_written, math.inf, self._fewest_tokens)
        # A bounded rule has a longest derivation. A flat one can grow, if at all, only by repetition.
        self.bounded = self.solve(lambda _: 1, 0, self._all_children)
        self.flat = self.solve(lambda _: 1, 0, self._is_flat)

    def solve(
        self, given: Callable[[int], float], first: float, derived: Callable[[int, list[float]], float]
    ) -> list[float]:
        """A value for each rule. Those of parser rules are `derived` from `first` until none changes."""
        unknown = set(self.parser_rules)
        values = [first if number in unknown else given(number) for number in range(len(self._rules))]
        before: list[float] = []
        while values != before:
            before = values.copy()
            for number in self.parser_rules:
                values[number] = derived(number, values)
        return values

    def _is_written(self, number: int) -> float:
        rule = self._rules[number]
        return rule.kind is Kind.TOKEN and rule.role in (Role.TEXT, Role.LINE_BREAK)

    def _fewest_tokens(self, number: int, known: list[float]) -> float:
        return min(length(items, known) for items in self._rules[number].alternatives)

    def _all_children(self, number: int, known: list[float]) -> float:
        return min(known[child] for child in self._children[number])

    def _is_flat(self, number: int, known: list[float]) -> float:
        rule = self._rules[number]
        return known[rule.item] if rule.kind is Kind.REPEAT else self._all_children(number, known)

    def core(self, items: Alternative) -> int | None:
        """The one item that is not optional, if there is just one."""
        needed = [item for item in references(items) if self.fewest[item]]
        return needed[0] if len(needed) == 1 else None

    def is_rung(self, number: int, items: Alternative) -> bool:
        """Whether it passes on to the next level of precedence, as the first of `a : b | a '+' b` does."""
        core = self.core(items)
        others = (other for other in self._rules[number].alternatives if other is not items)
        return core is not None and any(number in other or core in other for other in others)

    def height(self, number: int | None) -> int:
        """How many levels of precedence lie in a rule and below it."""
        if number is None or self.flat[number]:
            return 0
        if number not in self._heights:
            self._heights[number] = 0  # in case it leads back to itself
            for items in self._rules[number].alternatives:
                if (core := self.core(items)) is not None:
                    height = self.height(core) + (len(items) > 1 or self.is_rung(number, items))
                    self._heights[number] = max(self._heights[number], height)
        return self._heights[number]

    def is_list(self, number: int) -> bool:
        """Whether it repeats something that starts with a comma or a semicolon."""
        if self._rules[number].kind is not Kind.REPEAT:
            return False
        for _ in range(3):  # to the group, to its first token, and to that token's lexer rule
            below = (item for items in self._rules[number].alternatives for item in references(items))
            number = next(below, number)
            if self._rules[number].alternatives in _LIST_SEPARATORS:
                return True
        return False
