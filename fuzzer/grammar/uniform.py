"""Inputs whose length is uniform, each uniform among the derivations of its length."""

import random
from collections.abc import Iterator

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.grammar.rules import Alternative, Grammar, Item, Kind, references
from fuzzer.grammar.shapes import Shape
from fuzzer.grammar.tokens.writer import Lexeme, Token

MAX_LENGTH = 2048


class UniformSampler:
    """A character set or a placeholder counts as one derivation, of its usual width."""

    def __init__(self, grammar: Grammar, rng: random.Random, max_length: int) -> None:
        if max_length > MAX_LENGTH:
            raise UsageError(f"--uniform counts derivations, so --max-length can be {MAX_LENGTH} at most")
        self._grammar, self._rng = grammar, rng
        # A row of counts by length for each item and for each tail of an alternative.
        self._size = max_length + 1
        self._rows: dict[Item | Alternative, np.ndarray] = {}
        with np.errstate(over="ignore", invalid="ignore"):
            self._count()
        row = self._row(grammar.start)
        if not np.isfinite(row).all():
            raise UsageError("--uniform: too many derivations to count; lower --max-length")
        self._lengths: list[int] = np.flatnonzero(row).tolist()

    def _row(self, key: Item | Alternative) -> np.ndarray:
        if key not in self._rows:
            row = self._rows[key] = np.zeros(self._size, np.longdouble)
            leaf = self._grammar.rules[key].leaf if isinstance(key, int) else None
            width = leaf.width if leaf else len(key) if isinstance(key, bytes) or key == () else self._size
            row[width : width + 1] = 1
        return self._rows[key]

    def _order(self) -> tuple[list[int], bool]:
        """Rules after those that can give them their whole length, and whether those form a cycle."""
        grammar, shortest = self._grammar, self._grammar.shortest()

        def whole(number: int) -> list[int]:
            found = []
            for items in grammar.rules[number].alternatives:
                solid = [item for item in items if isinstance(item, bytes) or shortest[item]]
                found += list(references(solid or items)) if len(solid) < 2 else []
            return found

        order: dict[int, None] = {}
        entered: set[int] = set()
        cyclic = False
        pending = [(number, False) for number in grammar.reachable]
        while pending:
            number, leaving = pending.pop()
            if leaving:
                order[number] = None
            elif number in entered:
                cyclic |= number not in order
            else:
                entered.add(number)
                pending += [(number, True), *((child, False) for child in whole(number))]
        return [number for number in order if not grammar.rules[number].leaf], cyclic

    def _count(self) -> None:
        order, cyclic = self._order()
        plan = []
        for number in order:
            alternatives = self._grammar.rules[number].alternatives
            tails = [items[at:] for items in alternatives for at in reversed(range(len(items)))]
            pairs = [(self._row(tail), self._row(tail[0]), self._row(tail[1:])) for tail in tails]
            plan.append((self._row(number), pairs, [self._row(items) for items in alternatives]))
        for size in range(self._size):
            # The last pass settles the tails. A cycle has endless derivations: it is followed until no
            # further rule gains one.
            alive, passes = -1, 0
            while True:
                for row, pairs, whole in plan:
                    for tail, head, rest in pairs:
                        tail[size] = head[: size + 1] @ rest[size::-1]
                    row[size] = sum(counts[size] for counts in whole)
                before, alive, passes = alive, sum(row[size] > 0 for row, _, _ in plan), passes + 1
                if passes > 1 and (not cyclic or alive == before):
                    break

    def _pick(self, weights: np.ndarray) -> int:
        sums = np.cumsum(weights)
        return int(np.searchsorted(sums, sums[-1] * self._rng.random(), side="right"))

    def draw(self) -> list[bytes]:
        return self._pieces(self._grammar.start, self._rng.choice(self._lengths))

    def draw_tokens(self, depth: int) -> list[Token | Lexeme]:
        """`depth` is for a token that has to be spelled again."""
        found = self._walk(self._grammar.start, self._rng.choice(self._lengths), to_tokens=True)
        return [
            Lexeme([(b"".join(pieces), 0)]) if number is None else Token(number, depth, pieces)
            for number, pieces in found
        ]

    def _pieces(self, number: int, size: int) -> list[bytes]:
        return [piece for _, pieces in self._walk(number, size, to_tokens=False) for piece in pieces]

    def _walk(self, start: int, size: int, to_tokens: bool) -> Iterator[tuple[int | None, list[bytes]]]:
        """The text of each leaf; or with `to_tokens`, each token and its text."""
        pending: list[tuple[Item | Alternative, int]] = [(start, size)]
        while pending:
            key, size = pending.pop()
            if to_tokens and isinstance(key, int) and self._grammar.rules[key].kind is Kind.TOKEN:
                yield key, self._pieces(key, size)
            elif not size and not (isinstance(key, tuple) and key):
                continue
            elif isinstance(key, bytes):
                yield None, [key]
            elif isinstance(key, tuple):
                split = (
                    self._pick(self._row(key[0])[: size + 1] * self._row(key[1:])[size::-1]) if size else 0
                )
                pending += [(key[1:], size - split), (key[0], split)]
            elif leaf := self._grammar.rules[key].leaf:
                yield None, [leaf.slot if isinstance(leaf, Shape) else leaf.draw(self._rng, 0)]
            else:
                alternatives = self._grammar.rules[key].alternatives
                index = self._pick(np.array([self._row(items)[size] for items in alternatives]))
                pending.append((alternatives[index], size))
