"""A grammar's own lexer, with ANTLR's semantics: the longest match wins, and then the first rule.

It is a DFA whose states are made as they are reached. Actions and predicates cannot be run, so a match that
depends on a predicate counts only for the token that the caller expects.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fuzzer.grammar.characters import Characters
from fuzzer.grammar.rules import Grammar, Item, Kind, LexerRule

_MOST_STATES = 50_000  # a recursive rule can have any number

_Symbol = str | int  # one character, or the number of a rule


class _Thread(NamedTuple):
    """One way of being part of the way through a lexer rule."""

    owner: int  # that rule's place among the lexer's rules
    rest: tuple[_Symbol, ...]
    lazy: bool = False  # it has entered a non-greedy repeat
    guarded: bool = False  # it has passed a predicate


@dataclass(eq=False)
class State:
    threads: tuple[_Thread, ...]  # those that want another character
    matches: list[tuple[LexerRule, bool]]  # the rules that end here, and whether only behind a predicate
    edges: dict[str, "State"] = field(default_factory=dict)


class Scan(NamedTuple):
    rule: LexerRule | None  # of the longest match
    end: int
    unfinished: State | None  # if the data ran out where a longer match was still possible


def _character_at(data: bytes, at: int) -> tuple[str, int]:
    """A character that is not ASCII, and its width. A byte that is not UTF-8 stands for itself."""
    character = data[at : at + 4].decode(errors="surrogateescape")[0]
    width = len(character.encode(errors="surrogateescape"))
    return character if width > 1 else chr(data[at]), width


def _symbols(item: Item) -> str | tuple[int]:
    return item.decode(errors="surrogatepass") if isinstance(item, bytes) else (item,)


class Lexer:
    def __init__(self, grammar: Grammar) -> None:
        self._rules, self._lexer_rules = grammar.rules, grammar.lexer_rules
        self._states: dict[tuple[_Thread, ...], State] = {}
        self._starts: dict[str, State] = {}
        self._expansions: dict[_Thread, list[_Thread]] = {}

    def start(self, mode: str) -> State:
        if len(self._states) > _MOST_STATES:
            self._states, self._starts, self._expansions = {}, {}, {}
        if mode not in self._starts:
            rules = enumerate(self._lexer_rules)
            self._starts[mode] = self._state([_Thread(n, (r.number,)) for n, r in rules if r.mode == mode])
        return self._starts[mode]

    def scan(self, state: State, data: bytes, at: int = 0, expected: str | None = None) -> Scan:
        """The longest match of at least one more character. `expected` is a token's type."""
        found, end = None, at
        while state.threads and at < len(data):
            character, width = (chr(data[at]), 1) if data[at] < 128 else _character_at(data, at)
            state = state.edges.get(character) or self._step(state, character)
            at += width
            for rule, guarded in state.matches:
                if not guarded or rule.type == expected:
                    found, end = rule, at
                    break
        return Scan(found, end, state if state.threads else None)

    def skip(self, mode: str, data: bytes, at: int) -> int:
        """Where the next token that the parser sees begins."""
        while (scan := self.scan(self.start(mode), data, at)).rule and scan.rule.hidden:
            at = scan.end
        return at

    def _step(self, state: State, character: str) -> State:
        moved = [t._replace(rest=t.rest[1:]) for t in state.threads if self._takes(t, character)]
        state.edges[character] = self._state(moved)
        return state.edges[character]

    def _takes(self, thread: _Thread, character: str) -> bool:
        wanted = thread.rest[0]
        if isinstance(wanted, int):
            leaf = self._rules[wanted].leaf
            return isinstance(leaf, Characters) and character in leaf
        if self._lexer_rules[thread.owner].ignores_case:
            return wanted.lower() == character.lower()
        return wanted == character

    def _state(self, threads: list[_Thread]) -> State:
        kept: dict[_Thread, None] = {}
        ended: set[int] = set()
        for thread in threads:
            if thread not in self._expansions:
                self._expansions[thread] = list(self._expand(thread))
            for one in self._expansions[thread]:
                # Once a rule can end, its less preferred threads go on only if they are greedy.
                if not (one.lazy and one.owner in ended):
                    kept[one] = None
                if not one.rest:
                    ended.add(one.owner)
        if (key := tuple(kept)) not in self._states:
            matches = [(self._lexer_rules[t.owner], t.guarded) for t in kept if not t.rest]
            self._states[key] = State(tuple(t for t in kept if t.rest), matches)
        return self._states[key]

    def _expand(self, thread: _Thread) -> Iterator[_Thread]:
        """The threads that it becomes before the next character, the most preferred first."""
        seen: set[_Thread] = set()
        # With each thread, the rules that it has entered on the way, and how much is left after each.
        pending: list[tuple[_Thread, dict[int, int]]] = [(thread, {})]
        while pending:
            thread, entered = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            head, tail = thread.rest[0] if thread.rest else "", thread.rest[1:]
            if isinstance(head, str) or self._rules[head].leaf:
                yield thread
                continue
            entered = {number: left for number, left in entered.items() if left <= len(tail)}
            if head in entered:  # left recursion, which would never end
                continue
            rule = self._rules[head]
            alternatives = list(enumerate(rule.alternatives))
            # The last pushed is tried first. A repeat lists its empty alternative first, an option last.
            if rule.lazy == (rule.kind is Kind.REPEAT):
                alternatives.reverse()
            for index, items in alternatives:
                rest = (*(symbol for item in items for symbol in _symbols(item)), *tail)
                guarded = thread.guarded or index in rule.guarded
                pending.append(
                    (
                        _Thread(thread.owner, rest, thread.lazy or rule.lazy, guarded),
                        entered | {head: len(tail)},
                    )
                )
