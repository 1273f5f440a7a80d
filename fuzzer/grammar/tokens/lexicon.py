"""What is known of a grammar's tokens before any input is written. It is learnt by lexing samples of each."""

import functools
import math
import random
import re
from dataclasses import dataclass

from fuzzer.grammar.rules import DEFAULT_MODE, Grammar, Kind, LexerRule, Role, length
from fuzzer.grammar.shapes import Slot
from fuzzer.grammar.tokens.lexer import Lexer
from fuzzer.grammar.tokens.spelling import Speller

_SAMPLES, _SAMPLE_DEPTH, _SAMPLE_BYTES = 40, 200, 24
_NAME = re.compile(rb"[A-Za-z_][\w$-]*")
_MOST_SYNONYMS = 4
_BLANKS = (b" ", b"\n", b"\t")


@dataclass(frozen=True)
class Traits:
    """Of one type of token."""

    texts: int  # how many of its samples differ
    lexes_back: float  # the share of them that the lexer takes for this token
    is_name: bool  # it is an identifier
    keyword: bytes  # the word that it is or starts with, if it is a keyword; the shortest of synonyms
    rival: str  # a token that the lexer took one for instead


class Lexicon:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self.lexer, self.speller = Lexer(grammar), Speller(grammar)
        self.by_number = {rule.number: rule for rule in grammar.lexer_rules}
        tokens = [n for n in grammar.reachable if grammar.rules[n].kind is Kind.TOKEN]
        self.traits = {n: self._sample(n) for n in tokens if grammar.rules[n].role is Role.TEXT}
        self.indents = any(grammar.rules[n].role is Role.INDENT for n in tokens)
        self.shadowed = [number for number, traits in self.traits.items() if not traits.lexes_back]
        # Such a grammar uses lexer rules as mere patterns. Its lexer would split almost no input as meant.
        self.scannerless = bool(self.shadowed) and not any(r.hidden or r.moves for r in grammar.lexer_rules)
        # Only the lexer's own code can enter any other mode.
        self.commanded_modes = {DEFAULT_MODE, *(mode for r in grammar.lexer_rules for _, mode in r.moves)}
        self._gaps: dict[str, list[bytes]] = {}

    def maker(self, token: int, index: int) -> LexerRule | None:
        """The lexer rule behind an alternative of a token; None for a fragment."""
        last = self._grammar.rules[token].alternatives[index][-1]
        assert isinstance(last, int)
        return self.by_number.get(last)

    def _samples(self, number: int) -> list[list[bytes]]:
        if length([number], self._grammar.shortest(_SAMPLE_DEPTH)) == math.inf:
            return []
        rng, parts = random.Random(0), [(number, _SAMPLE_DEPTH)]
        first, *others = self._grammar.rules[number].alternatives
        is_fixed = not others and all(isinstance(item, bytes) for item in first)
        count = 1 if is_fixed else _SAMPLES
        return [self.speller.spell(parts, rng, _SAMPLE_BYTES).pieces for _ in range(count)]

    def _sample(self, token: int) -> Traits:
        rule = self._grammar.rules[token]
        makers = [maker for index in range(len(rule.alternatives)) if (maker := self.maker(token, index))]
        texts, right, rival = [], 0, ""
        for maker in makers:
            for pieces in self._samples(maker.number):
                texts.append(text := b"".join(pieces))
                found, end, _ = self.lexer.scan(self.lexer.start(maker.mode), text, 0, rule.token)
                is_number = any(isinstance(piece, Slot) for piece in pieces)
                if is_number or (
                    found and found.type == rule.token and end == len(text) and not found.hidden
                ):
                    right += 1
                elif found and found.type != rule.token:
                    rival = found.type
        distinct = set(texts)
        is_name = len({text.lower() for text in distinct if _NAME.fullmatch(text)}) > _SAMPLES / 2
        words = [word[0] for text in sorted(sorted(distinct), key=len) if (word := _NAME.match(text))]
        keyword = words[0] if 0 < len(words) == len(distinct) <= _MOST_SYNONYMS else b""
        return Traits(len(distinct), right / max(len(texts), 1), is_name, keyword, rival)

    def gaps(self, mode: str) -> list[bytes]:
        """Texts that the lexer skips in this mode, the plainest first: blanks, or else its comments."""
        if mode not in self._gaps:
            # Where lines are indented, a line break means something even if the lexer hides it.
            blanks = [text for text in _BLANKS if text != b"\n" or not self.indents]
            hidden = [rule for rule in self._grammar.lexer_rules if rule.hidden and rule.mode == mode]
            others = [text for rule in hidden if (text := self._shortest_text(rule))]
            found = [text for text in blanks if self._is_gap(mode, text)]
            self._gaps[mode] = found or [text for text in others if self._is_gap(mode, text)]
        return self._gaps[mode]

    def _shortest_text(self, rule: LexerRule) -> bytes:
        return min(map(b"".join, self._samples(rule.number)), key=len, default=b"")

    def _is_gap(self, mode: str, text: bytes) -> bool:
        rule, end, _ = self.lexer.scan(self.lexer.start(mode), text)
        return bool(rule and rule.hidden and not rule.moves and end == len(text))

    @functools.cached_property
    def switches(self) -> list[tuple[LexerRule, bytes]]:
        """Each hidden rule that changes the mode, as PHP's opening tag does, with a text of it."""
        rules = [rule for rule in self._grammar.lexer_rules if rule.hidden and rule.moves]
        return [(rule, self._shortest_text(rule)) for rule in rules]

    @functools.cached_property
    def line_breaks(self) -> set[int]:
        """The tokens after which indentation is written."""
        rules = self._grammar.rules
        found = self.lexer.scan(self.lexer.start(DEFAULT_MODE), b"\n").rule
        return {n for n in self.traits if self.indents and found and rules[n].token == found.type}

    @functools.cached_property
    def structural(self) -> set[int]:
        """The tokens, and the rules that hold any. The other rules describe the inside of a token."""
        parents: list[list[int]] = [[] for _ in self._grammar.rules]
        for number, children in enumerate(self._grammar.children):
            for child in children:
                parents[child].append(number)
        pending = [number for number, rule in enumerate(self._grammar.rules) if rule.kind is Kind.TOKEN]
        found = set(pending)
        while pending:
            fresh = set(parents[pending.pop()]) - found
            found |= fresh
            pending += fresh
        return found


@functools.lru_cache(4)
def lexicon_of(grammar: Grammar) -> Lexicon:
    return Lexicon(grammar)
