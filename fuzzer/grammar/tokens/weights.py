"""How common each alternative of a parser rule is likely to be in real text, where the usual weight is 1.

A grammar gives a language's rare corners as much room as its core, and it is in the corners that it admits
most of what the language forbids. These guesses favour the core. No weight is 0, so nothing is ruled out.
"""

from fuzzer.grammar.rules import Grammar, Role, references
from fuzzer.grammar.tokens.lexicon import lexicon_of
from fuzzer.grammar.tokens.structure import Structure

_NAME = 30.0  # a lone identifier, against the keywords and literals that may stand in its place
_SHORT_BYTES = 4  # a token that needs more is rarer, as long words are
_KEYWORD = 0.25
_SPECIAL_KEYWORD = 0.1  # one that is also a name, like `yield`, or that is reserved, like `__extension__`
_UNWRITABLE = 0.002  # a token that cannot be written, or an alternative that is nothing but a predicate
_LEAST_EMPTY = 0.05
_LEAST_LEXED_BACK = 0.25


class Weights:
    def __init__(self, grammar: Grammar, structure: Structure) -> None:
        self._rules, self._structure, self._lexicon = grammar.rules, structure, lexicon_of(grammar)
        self._shortest = grammar.shortest()
        self._contextual = self._contextual_keywords()
        self._best = structure.solve(self._of_token, 0, self._of_rule)
        self._names = structure.solve(self._is_name, 0, self._derives_name)

    def usual(self, number: int, index: int) -> float:
        """That of the rarest token that the alternative cannot do without."""
        alternatives = self._rules[number].alternatives
        if alternatives[index] or index in self._rules[number].guarded:
            return self._of_alternative(number, index, self._best)
        # Leaving something out is no commoner for its holding a keyword, unless that is a very rare one.
        others = (self.usual(number, other) for other, items in enumerate(alternatives) if items)
        return max([_LEAST_EMPTY, *others])

    def as_leaf(self, number: int, index: int) -> float:
        """For when it is to be as short as it can."""
        return self.usual(number, index) * (_NAME if self._can_be_name(number, index, self._names) else 1)

    def _contextual_keywords(self) -> set[bytes]:
        """Those that a rule offers in place of a name. The grammar does not track when they are keywords."""
        traits, found = self._lexicon.traits, set()
        for number in self._structure.parser_rules:
            lone = [items[0] for items in self._rules[number].alternatives if len(items) == 1]
            tokens = [traits[item] for item in references(lone) if item in traits]
            if any(token.is_name for token in tokens):
                found |= {token.keyword for token in tokens}
        return found

    def _of_token(self, number: int) -> float:
        if not (traits := self._lexicon.traits.get(number)):
            return _UNWRITABLE if self._rules[number].role in (Role.END, Role.UNKNOWN) else 1
        if traits.lexes_back < _LEAST_LEXED_BACK and not self._lexicon.scannerless:
            return _UNWRITABLE
        weight, word = (_SHORT_BYTES / max(self._shortest[number], _SHORT_BYTES)) ** 2, traits.keyword
        if word:
            weight *= _KEYWORD * (
                _SPECIAL_KEYWORD if word in self._contextual or word.startswith(b"_") else 1
            )
        return weight

    def _of_alternative(self, number: int, index: int, known: list[float]) -> float:
        rule = self._rules[number]
        empty = _UNWRITABLE if index in rule.guarded else 1
        return min((known[item] for item in references(rule.alternatives[index])), default=empty)

    def _of_rule(self, number: int, known: list[float]) -> float:
        indices = range(len(self._rules[number].alternatives))
        return max(self._of_alternative(number, index, known) for index in indices)

    def _is_name(self, number: int) -> float:
        return number in self._lexicon.traits and self._lexicon.traits[number].is_name

    def _can_be_name(self, number: int, index: int, known: list[float]) -> bool:
        """Not behind a predicate, which is likely to ask for a name that has been declared."""
        rule = self._rules[number]
        core = self._structure.core(rule.alternatives[index])
        return core is not None and index not in rule.guarded and bool(known[core])

    def _derives_name(self, number: int, known: list[float]) -> float:
        indices = range(len(self._rules[number].alternatives))
        return any(self._can_be_name(number, index, known) for index in indices)
