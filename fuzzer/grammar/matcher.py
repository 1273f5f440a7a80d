"""Finding a grammar's rules in any bytes, whole or in parts.

A memoised descent that takes each rule's longest match and never takes one back. That is quick, and may
miss a parse of an ambiguous grammar; an input is then understood in pieces, as a damaged one is.
Where the grammar has a lexer, that finds the tokens, and each token's span includes what is skipped after it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from fuzzer.grammar.rules import DEFAULT_MODE, Alternative, Grammar, Kind
from fuzzer.grammar.tokens.lexicon import Lexicon, lexicon_of

Span = tuple[int, int, int, int]  # rule, start, end, depth
_Node = tuple[int, int, int, "list[_Node]"]  # rule, start, end, children
_MAX_NESTING = 250  # two Python frames each
_STEPS_PER_BYTE = 40
_END = 256


@dataclass(frozen=True)
class Reading:
    spans: list[Span]  # parents before their children
    whole: bool  # the start rule matches all of it


class Matcher:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        lexicon = lexicon_of(grammar) if grammar.lexer_rules else None
        self._lexicon = lexicon if lexicon and not lexicon.scannerless else None
        self._ignores_case = any(rule.ignores_case for rule in grammar.lexer_rules)
        self._empty = [not size for size in grammar.shortest()]
        self._first = [set(rule.leaf.first_bytes) if rule.leaf else set() for rule in grammar.rules]
        known = -1
        while known != (known := sum(map(len, self._first))):
            for first, rule in zip(reversed(self._first), reversed(grammar.rules), strict=True):
                for items in rule.alternatives:
                    first |= self._starts(items)[0]
        self._patterns = [self._pattern(number) for number in range(len(grammar.rules))]
        self._by_byte = [self._table(rule.alternatives) for rule in grammar.rules]
        self._items = [rule.item if rule.kind is Kind.REPEAT else None for rule in grammar.rules]
        # Rules that open with a literal or a narrow set can be recognised out of context.
        anchored = [number for number in grammar.named if len(self._first[number]) <= 64]
        self._anchored = [
            [number for number in anchored if byte in self._first[number]] for byte in range(256)
        ]

    def _starts(self, items: Alternative) -> tuple[set[int], bool]:
        """The bytes that it can start with, and whether it can be empty."""
        first: set[int] = set()
        for item in items:
            if isinstance(item, bytes):
                first |= {item[0], item.swapcase()[0] if self._ignores_case else item[0]}
            else:
                first |= self._first[item]
            if isinstance(item, bytes) or not self._empty[item]:
                return first, False
        return first, True

    def _table(self, alternatives: list[Alternative]) -> list[list[Alternative]]:
        table: list[list[Alternative]] = [[] for _ in range(_END + 1)] if alternatives else []
        for items in alternatives:
            first, empty = self._starts(items)
            for byte in range(_END + 1) if empty else first:
                table[byte].append(items)
        return table

    def _pattern(self, number: int) -> Callable[[bytes, int], re.Match[bytes] | None] | None:
        rules, is_run = self._grammar.rules, self._grammar.is_run(number)
        leaf = rules[rules[number].item if is_run else number].leaf
        return re.compile(leaf.pattern + (b"*+" if is_run else b"")).match if leaf else None

    def read(self, data: bytes) -> Reading:
        match = self._matching(data)
        begin = self._lexicon.lexer.skip(DEFAULT_MODE, data, 0) if self._lexicon else 0
        first = match(self._grammar.start, begin, 0)
        roots, at = [first] if first else [], first[2] if first else 0
        whole = first is not None and at == len(data)
        while at < len(data):
            found = [node for number in self._anchored[data[at]] if (node := match(number, at, 0))]
            best = max(found, key=lambda node: node[2], default=None)
            if best and best[2] > at:
                roots.append(best)
            at = max(at + 1, best[2] if best else 0)
        spans: list[Span] = []
        pending = [(node, 0) for node in reversed(roots)]
        while pending:
            (number, start, end, children), depth = pending.pop()
            spans.append((number, start, end, depth))
            pending += [(child, depth + 1) for child in reversed(children)]
        return Reading(spans, whole)

    def _matching(self, data: bytes) -> Callable[[int, int, int], _Node | None]:
        patterns, by_byte, repeated, size = self._patterns, self._by_byte, self._items, len(data)
        memo: dict[tuple[int, int], _Node | None] = {}
        revisited: set[tuple[int, int]] = set()
        most_steps = _STEPS_PER_BYTE * size + 1000

        rules, lexicon = self._grammar.rules, self._lexicon

        def token(lexicon: Lexicon, number: int, start: int, nesting: int) -> _Node | None:
            for index, items in enumerate(rules[number].alternatives):
                if len(items) == 1 and (maker := lexicon.maker(number, index)):
                    found, end, _ = lexicon.lexer.scan(
                        lexicon.lexer.start(maker.mode), data, start, maker.type
                    )
                    if found is maker:
                        inside = match(maker.number, start, nesting)
                        child = inside if inside and inside[2] == end else (maker.number, start, end, [])
                        mode = maker.move((maker.mode,))[-1]
                        return number, start, lexicon.lexer.skip(mode, data, end), [child]
            # No one rule of the lexer makes such a token: it is empty, or gathered by `more`.
            is_lexed = all(len(items) == 1 for items in rules[number].alternatives)
            node = None if is_lexed else longest(number, start, nesting)
            return node and (number, start, lexicon.lexer.skip(DEFAULT_MODE, data, node[2]), node[3])

        def longest(number: int, start: int, nesting: int) -> _Node | None:
            best = None
            for items in by_byte[number][data[start] if start < size else _END]:
                at, children = start, []
                for item in items:
                    if isinstance(item, bytes):
                        if not data.startswith(item, at):
                            break
                        at += len(item)
                    elif child := match(item, at, nesting):
                        children.append(child)
                        at = child[2]
                    else:
                        break
                else:
                    if best is None or at > best[2]:
                        best = (number, start, at, children)
            return best

        def match(number: int, start: int, nesting: int) -> _Node | None:
            if pattern := patterns[number]:
                found = pattern(data, start)
                return (number, start, found.end(), []) if found else None
            key = (number, start)
            if key in memo:
                revisited.add(key)
                return memo[key]
            if nesting > _MAX_NESTING or len(memo) > most_steps:
                return None
            memo[key] = None
            if lexicon and rules[number].kind is Kind.TOKEN:
                memo[key] = token(lexicon, number, start, nesting + 1)
                return memo[key]
            if (item := repeated[number]) is not None:
                at, children = start, []
                while (child := match(item, at, nesting + 1)) and child[2] > at:
                    children.append(child)
                    at = child[2]
                memo[key] = (number, start, at, children)
                return memo[key]
            best = memo[key] = longest(number, start, nesting + 1)
            # A left-recursive rule met itself: feed it its own match for as long as that grows.
            while (
                best
                and key in revisited
                and (node := longest(number, start, nesting + 1))
                and node[2] > best[2]
            ):
                best = memo[key] = node
            return best

        return match
