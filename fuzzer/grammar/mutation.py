"""Tree mutation on flat bytes: a subtree is a span of its input, so a mutant costs a few slices."""

import random
from dataclasses import dataclass

from fuzzer.grammar.batch import ample_depth
from fuzzer.grammar.matcher import Matcher
from fuzzer.grammar.rules import DEFAULT_MODE, Grammar, Kind
from fuzzer.grammar.shapes import fill
from fuzzer.grammar.tokens.generator import generator_for
from fuzzer.grammar.tokens.lexicon import lexicon_of
from fuzzer.grammar.tokens.writer import run_together

_POOL = 192  # fragments kept for each rule, of each origin
_LONGEST_FRAGMENT = 1024
_READ_BYTES = 4096
_FRESH_SHARE = 0.02  # of fragments are generated on the spot, which is slow; the rest are reused
_SPLICE_SHARE = 0.4
_MOST_FUEL = 12


@dataclass(frozen=True)
class Tree:
    data: bytes
    # Grouped by rule, so that a rule with one node is mutated as often as one with a hundred.
    # A group's key is the rule, and whether its nodes are items of a repeat.
    groups: list[tuple[tuple[int, bool], list[tuple[int, int]]]]


class TreeMutator:
    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self._grammar, self._rng = grammar, rng
        self._generator, self._matcher = generator_for(grammar, rng), Matcher(grammar)
        self._values = {shape.name: shape.values(rng) for shape in grammar.shapes}
        lexicon = lexicon_of(grammar) if grammar.lexer_rules else None
        # The rules whose texts may need a space beside them, if one is skipped.
        self._parted = lexicon.structural if lexicon and b" " in lexicon.gaps(DEFAULT_MODE) else set()
        self._depth = ample_depth(grammar)
        self._generated: list[list[bytes]] = [[] for _ in grammar.rules]
        self._harvested: list[list[bytes]] = [[] for _ in grammar.rules]
        self._repeated = [rule.item if rule.kind is Kind.REPEAT else None for rule in grammar.rules]

    def read(self, data: bytes) -> Tree:
        """Find the subtrees of `data`, and keep some for splicing into other inputs."""
        groups: dict[tuple[int, bool], list[tuple[int, int]]] = {}
        is_repeat: dict[int, bool] = {}  # of the latest node at each depth
        for number, start, end, depth in self._matcher.read(data[:_READ_BYTES]).spans:
            is_repeat[depth] = self._repeated[number] is not None
            groups.setdefault((number, is_repeat.get(depth - 1, False)), []).append((start, end))
        for (number, _), spans in groups.items():
            start, end = self._rng.choice(spans)
            if end - start <= _LONGEST_FRAGMENT and data[start:end] not in self._harvested[number]:
                self._keep(self._harvested[number], data[start:end])
        return Tree(data, list(groups.items()) or [((self._grammar.start, False), [(0, len(data))])])

    def _keep(self, pool: list[bytes], fragment: bytes) -> None:
        if len(pool) < _POOL:
            pool.append(fragment)
        else:
            pool[self._rng.randrange(_POOL)] = fragment

    def fragment(self, number: int) -> bytes:
        """Something that the rule derives: from another input, generated earlier, or new."""
        chance = self._rng.random
        draw, pool = chance(), self._generated[number]
        if draw < _SPLICE_SHARE and self._harvested[number]:
            pool = self._harvested[number]
        elif draw > 1 - _FRESH_SHARE or len(pool) < 4:
            room = _LONGEST_FRAGMENT + int(self._grammar.shortest()[number])
            pieces = self._generator.derive([(number, self._depth)], chance() * _MOST_FUEL, room)
            fresh = fill(pieces or [], self._values)
            self._keep(pool, fresh)
            return fresh
        return pool[int(chance() * len(pool))]

    def _edit(self, tree: Tree) -> tuple[int, int, bytes]:
        """A span, and what replaces it."""
        (number, listed), spans = tree.groups[int(self._rng.random() * len(tree.groups))]
        start, end, pieces = self._change(tree.data, number, listed, spans)
        if number not in self._parted:
            return start, end, b"".join(pieces)
        text, last = b"", tree.data[max(start - 1, 0) : start]
        for piece in filter(None, pieces):
            text += b" " * run_together(last, piece) + piece
            last = piece[-1:]
        return start, end, text + b" " * run_together(last, tree.data[end : end + 1])

    def _change(
        self, data: bytes, number: int, listed: bool, spans: list[tuple[int, int]]
    ) -> tuple[int, int, list[bytes]]:
        chance = self._rng.random
        start, end = spans[int(chance() * len(spans))]
        draw, item = chance(), self._repeated[number]
        if item is not None and draw < 0.6:
            at = start if draw < 0.3 else end
            return at, at, [self.fragment(item)]
        if listed and draw < 0.4:
            if draw < 0.25:
                return start, start, [self.fragment(number)]
            return start, end, [data[start:end]] * (0 if draw < 0.32 else 2 << int(6 * chance() ** 3))
        if draw > 0.85 and len(spans) > 1:
            inner, outer = spans[int(chance() * len(spans))], (start, end)
            if outer != inner and start <= inner[0] and inner[1] <= end:  # Unroll a recursion.
                times = 2 << int(7 * chance() ** 3)
                opening, closing = data[start : inner[0]], data[inner[1] : end]
                return start, end, [opening] * times + [data[inner[0] : inner[1]]] + [closing] * times
            return start, end, [data[inner[0] : inner[1]]]
        return start, end, [self.fragment(number)]

    def mutate(self, tree: Tree) -> bytes:
        data = tree.data
        if self._rng.random() < 0.6:
            start, end, text = self._edit(tree)
            return data[:start] + text + data[end:]
        limit = len(data) + 1
        for start, end, text in sorted([self._edit(tree) for _ in range(3)], reverse=True):
            if end < limit:  # From the back, so that earlier spans stay where they are.
                data, limit = data[:start] + text + data[end:], start
        return data
