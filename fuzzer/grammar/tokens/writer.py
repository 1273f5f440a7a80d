"""From tokens to text that lexes back to them: spelling, spaces, lexer modes and indentation."""

import random
import re
from dataclasses import dataclass
from typing import NamedTuple

from fuzzer.grammar.rules import DEFAULT_MODE, Choice, Grammar, Part, Role, length
from fuzzer.grammar.shapes import Slot
from fuzzer.grammar.tokens.lexer import State
from fuzzer.grammar.tokens.lexicon import lexicon_of
from fuzzer.grammar.tokens.spelling import Bias, Spelling

_SPELLINGS = 20  # tried for one token
_INDENT = b"  "
_WORD_OR_QUOTE = re.compile(rb"""[\w$\\\x80-\xff"']""")
_NUMBER = re.compile(rb"[+-]?\.?[0-9]")


@dataclass(frozen=True, slots=True)
class Token:
    number: int  # its rule
    depth: int
    text: list[bytes] | None = None  # the spelling to try first


@dataclass(frozen=True, slots=True)
class Lexeme:
    """A token of any type, given as the lexer's rules and literals that make it."""

    parts: list[Part]


@dataclass(frozen=True)
class Style:
    bias: Bias = Bias.USUAL
    spacing: float = 0  # the share of tokens that get a space that they do not need


class _Position(NamedTuple):
    """Where the lexer stands at the end of the text."""

    modes: tuple[str, ...]
    # Matches that more text could still lengthen, each with the type of the token that was meant there.
    unfinished: tuple[tuple[State, str], ...] = ()


def run_together(left: bytes, right: bytes) -> bool:
    """Whether a real parser may want them apart. Most refuse `1and`, and XML's refuse `a="1"b="2"`."""
    if _NUMBER.match(left):
        return bool(_WORD_OR_QUOTE.match(right)) or right.startswith(b".")
    return bool(_WORD_OR_QUOTE.match(left[-1:]) and _WORD_OR_QUOTE.match(right))


class Writer:
    """Writes one input. `spare` is how many bytes it may have over the shortest spellings."""

    def __init__(self, grammar: Grammar, rng: random.Random, spare: float, style: Style, whole: bool) -> None:
        self._grammar, self._lexicon = grammar, lexicon_of(grammar)
        self._rng, self._spare, self._style = rng, spare, style
        self.pieces: list[bytes] = []
        self.choices: list[Choice] = []
        self.faults = 0  # tokens that do not lex back
        self._position = _Position((DEFAULT_MODE,))
        self._mode_is_known = whole  # a part of an input may begin in any mode
        # Only if commands alone push modes, from the start of the text on.
        self._knows_stack = whole and not grammar.has_actions
        self._last = b""  # the last token, if it is on this line
        self._level, self._ended, self._after_number = 0, False, False

    def write(self, token: Token | Lexeme) -> None:
        if isinstance(token, Lexeme):
            self._write_lexeme(token)
            return
        role = self._grammar.rules[token.number].role
        if role is Role.TEXT and token.number not in self._lexicon.line_breaks:
            self._write_text(token)
            return
        self.choices.append((token.number, 0))
        if role is Role.END:
            self._ended = True
        elif role in (Role.INDENT, Role.DEDENT):
            self._level += 1 if role is Role.INDENT else -1
            if self._last:
                self._break_line()
        elif role is not Role.UNKNOWN:
            self._break_line()

    def _break_line(self) -> None:
        self.faults += self._ended
        self.pieces.append(b"\n")
        self._last, self._position = b"", _Position(self._position.modes)

    def _write_lexeme(self, lexeme: Lexeme) -> None:
        spelling = self._lexicon.speller.spell(lexeme.parts, self._rng, self._spare, self._style.bias)
        least = self._grammar.least_length(lexeme.parts)
        if not spelling.pieces:
            self.choices += spelling.choices
        elif not self._try(spelling, None, least):
            self._add(self._forced_gap(), spelling, least, _Position(self._position.modes))

    def _write_text(self, token: Token) -> None:
        rule, lexicon = self._grammar.rules[token.number], self._lexicon
        least, lengths = (
            self._grammar.shortest(token.depth)[token.number],
            self._grammar.shortest(token.depth - 1),
        )
        self.faults += self._ended
        room = least + max(self._spare, 0)
        fitting = [n for n, items in enumerate(rule.alternatives) if length(items, lengths) <= room]
        indices = self._enter_mode(token.number, fitting)
        traits = lexicon.traits[token.number]
        bias = Bias.STRONG if traits.is_name and self._style.bias is Bias.USUAL else self._style.bias
        for attempt in range(_SPELLINGS if traits.texts > 1 and traits.lexes_back else 1):
            index = self._rng.choice(indices)
            items = rule.alternatives[index]
            if token.text is not None and not attempt:
                spelling = Spelling(token.text, [])
            else:
                parts, spare = [(item, token.depth - 1) for item in items], room - length(items, lengths)
                spelling = lexicon.speller.spell(parts, self._rng, spare, bias)
            spelling.choices.append((token.number, index))
            if self._try(spelling, rule.token, least):
                return
        self.faults += 1
        maker, modes = lexicon.maker(token.number, index), self._position.modes
        self._add(self._forced_gap(), spelling, least, _Position(maker.move(modes) if maker else modes))

    def _enter_mode(self, token: int, indices: list[int]) -> list[int]:
        """Those of a token's alternatives that the lexer can read next, after a change of mode if need be."""
        lexicon, modes = self._lexicon, self._position.modes
        makers = {index: maker for index in indices if (maker := lexicon.maker(token, index))}
        is_known, self._mode_is_known = self._mode_is_known, True

        def readable(mode: str) -> list[int]:
            return [index for index, maker in makers.items() if maker.mode == mode]

        if found := readable(modes[-1]):
            return found
        # A token that `more` gathers begins in another mode than the one that it ends in.
        if found := [index for index in makers if len(self._grammar.rules[token].alternatives[index]) > 1]:
            return found
        for switch, text in lexicon.switches if is_known else ():
            if switch.mode == modes[-1] and (found := readable(switch.move(modes)[-1])):
                self._add(b"", Spelling([text], []), 0, _Position(switch.move(modes)))
                return found
        for maker in makers.values():
            if not is_known or not {maker.mode, modes[-1]} <= lexicon.commanded_modes:
                self._position = _Position((*modes[:-1], maker.mode))
                return readable(maker.mode)
        return indices

    def _forced_gap(self) -> bytes:
        return next(iter(self._lexicon.gaps(self._position.modes[-1])), b"") if self._last else b""

    def _try(self, spelling: Spelling, expected: str | None, least: float) -> bool:
        """Add it, if the text then lexes back with or without a gap before it."""
        lexicon, text = self._lexicon, b"".join(spelling.pieces)
        # A placeholder's value is chosen later, so it cannot be lexed now.
        is_number = any(isinstance(piece, Slot) for piece in spelling.pieces)
        if is_number or lexicon.scannerless:
            is_parted = self._is_doubtful(b"0" + text) or self._is_doubtful(text)
            if isinstance(first := next(iter(spelling.pieces), b""), Slot):
                is_parted |= any(self._joins(start) for start in first.shape.starts)
            gap = self._forced_gap() if is_parted else b""
            self._add(gap, spelling, least, _Position(self._position.modes))
            self._last, self._after_number = self._last or b"0", is_number
            return True
        gaps = lexicon.gaps(self._position.modes[-1]) if self._last else []
        is_parted = self._is_doubtful(text) or self._rng.random() < self._style.spacing
        for gap in [*gaps, b""] if is_parted else [b"", *gaps]:
            if position := self._lex(gap + text, expected):
                self._add(gap, spelling, least, position)
                return True
        return False

    def _is_doubtful(self, text: bytes) -> bool:
        """Whether to part it from the last token, even if this grammar's lexer could tell them apart."""
        scan = self._lexicon.lexer.scan
        return (
            run_together(b"0" if self._after_number else self._last, text)
            # For example `/` and `*`, which open a comment that only later text would close.
            or any(scan(state, text[:1]).unfinished for state, _ in self._position.unfinished[-1:])
        )

    def _joins(self, text: bytes) -> bool:
        """Whether an earlier token would take it in, as `-` takes another where `--` is a token."""
        scan = self._lexicon.lexer.scan
        return any(scan(state, text, 0, meant).rule for state, meant in self._position.unfinished)

    def _lex(self, data: bytes, expected: str | None) -> _Position | None:
        """The position after `data`, if it is one token of this type and leaves the earlier ones alone."""
        lexer, (modes, earlier) = self._lexicon.lexer, self._position
        unfinished: dict[tuple[State, str], None] = {}
        for state, meant in earlier:
            rule, _, after = lexer.scan(state, data, 0, meant)
            if rule:
                return None
            unfinished |= {(after, meant): None} if after else {}
        at = 0
        while at < len(data):
            rule, at, after = lexer.scan(lexer.start(modes[-1]), data, at, expected)
            if not rule or (self._knows_stack and rule.underflows(modes)):
                return None
            unfinished |= {(after, rule.type): None} if after else {}
            modes = rule.move(modes)
            if not (rule.hidden or rule.more):
                is_right = at == len(data) and expected in (rule.type, None)
                return _Position(modes, tuple(unfinished)) if is_right else None
        return None

    def _add(self, gap: bytes, spelling: Spelling, least: float, position: _Position) -> None:
        text = b"".join(spelling.pieces)
        lead = gap if self._last else _INDENT * self._level
        self.pieces += [lead, *spelling.pieces]
        self.choices += spelling.choices
        self._spare = max(self._spare - len(lead) - len(text) + least, 0)
        self._last, self._position, self._after_number = text or self._last, position, False
