"""Inputs of a grammar that has a lexer."""

import math
import random
from collections.abc import Sequence

from fuzzer.grammar.generator import Generator
from fuzzer.grammar.rules import Choice, Grammar, Part
from fuzzer.grammar.tokens.sentences import Sentences
from fuzzer.grammar.tokens.spelling import Bias
from fuzzer.grammar.tokens.writer import Lexeme, Style, Token, Writer

_DERIVATIONS = 6  # tried for one input
_UNDERSIZED_TRIES = 2  # derivations that may be passed over for leaving most of their fuel unused
_EVEN_SHARE = 0.05  # of inputs favour nothing, so that rare constructs, escapes and Unicode still occur
_SPACED_SHARE, _SPACING = 0.1, 0.3  # of inputs have spaces that they do not need, and of tokens in those
_SHORTEST_SHARE, _LEAST_FUEL = 0.02, 8  # of inputs get no fuel, and what all the others get
_FUEL_SPREAD = 1.0  # the standard deviation of its logarithm


class TokenGenerator:
    """Has the methods of `Generator`."""

    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self._grammar, self._rng, self._sentences = grammar, rng, Sentences(grammar, rng)
        self.used: set[Choice] = set()
        self.mislexed = 0  # inputs that do not lex back to their tokens

    def fuel(self, max_length: int) -> float:
        """In tokens. Most inputs are short, since one construct that a parser refuses spoils all the rest."""
        if self._rng.random() < _SHORTEST_SHARE:
            return 0
        median = max(math.sqrt(max_length) / 8, _LEAST_FUEL)
        return _LEAST_FUEL + self._rng.lognormvariate(math.log(median), _FUEL_SPREAD)

    def _style(self) -> Style:
        chance = self._rng.random
        return Style(
            Bias.NONE if chance() < _EVEN_SHARE else Bias.USUAL, _SPACING if chance() < _SPACED_SHARE else 0
        )

    def _written(self, tokens: Sequence[Token | Lexeme], spare: float, style: Style, whole: bool) -> Writer:
        writer = Writer(self._grammar, self._rng, spare, style, whole)
        for token in tokens:
            writer.write(token)
        return writer

    def write(self, tokens: Sequence[Token | Lexeme], max_length: int) -> list[bytes] | None:
        """Tokens that were derived elsewhere. None if their text is too long."""
        writer = self._written(tokens, max_length, Style(), whole=True)
        if sum(map(len, writer.pieces)) > max_length:
            return None
        self.mislexed += bool(writer.faults)
        return writer.pieces

    def derive(self, parts: list[Part], fuel: float, max_length: int) -> list[bytes] | None:
        """Of a few derivations, the first that lexes back, or else the nearest. None if all are too long."""
        spare = max_length - self._grammar.least_length(parts)
        if spare < 0:
            return None
        style, tried = self._style(), []
        whole = len(parts) > 1 or parts[0][0] == self._grammar.start
        for attempt in range(_DERIVATIONS * _DERIVATIONS):
            tokens, choices, left = self._sentences.derive(parts, fuel, spare, style.bias is Bias.NONE)
            if attempt < _UNDERSIZED_TRIES and len(tokens) < fuel / 2:
                continue
            writer = self._written(tokens, left, style, whole)
            if sum(map(len, writer.pieces)) > max_length:  # Spaces and indentation were not counted.
                spare, style = spare // 2, Style()
                continue
            tried.append((writer, choices))
            if not writer.faults or len(tried) == _DERIVATIONS:
                break
        if not tried:
            return None
        writer, choices = min(tried, key=lambda pair: pair[0].faults)
        self.used.update(choices, writer.choices)
        self.mislexed += bool(writer.faults)
        return writer.pieces


def generator_for(grammar: Grammar, rng: random.Random) -> Generator | TokenGenerator:
    return TokenGenerator(grammar, rng) if grammar.lexer_rules else Generator(grammar, rng)
