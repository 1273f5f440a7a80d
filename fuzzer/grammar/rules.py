"""A grammar as a table of rules, whatever file it came from, and what can be known of it in advance."""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fuzzer.grammar.characters import Characters
from fuzzer.grammar.shapes import Shape
from fuzzer.grammar.source import Place, suggestion

Item = bytes | int  # a literal, or the number of a rule
Alternative = tuple[Item, ...]
Part = tuple[Item, int]  # an item, and the levels that it may take
Choice = tuple[int, int]  # a rule, and one of its alternatives

DEFAULT_MODE = "DEFAULT_MODE"


class Kind(enum.Enum):
    CHOICE = enum.auto()
    REPEAT = enum.auto()  # its alternatives are () and (item, itself)
    LEAF = enum.auto()  # it has no alternatives
    TOKEN = enum.auto()  # what a parser rule refers to; each alternative ends in a lexer rule that makes it


class Role(enum.Enum):
    """What a token stands for. All but the first have one empty alternative."""

    TEXT = enum.auto()
    END = enum.auto()  # EOF
    INDENT = enum.auto()
    DEDENT = enum.auto()
    LINE_BREAK = enum.auto()  # the lexer's own code makes it at the end of a line
    UNKNOWN = enum.auto()  # the lexer's own code makes it, from we know not what


@dataclass(frozen=True)
class LexerRule:
    """A rule that the lexer tries, which a fragment is not."""

    number: int
    type: str  # of the token that it makes
    mode: str = DEFAULT_MODE
    hidden: bool = False  # it is skipped, or on another channel than the parser's
    more: bool = False  # its text joins the next token
    moves: tuple[tuple[str, str], ...] = ()  # its commands `mode`, `pushMode` and `popMode`, with their modes
    ignores_case: bool = False

    def move(self, modes: tuple[str, ...]) -> tuple[str, ...]:
        """The lexer's stack of modes after this rule."""
        for command, mode in self.moves:
            if command == "popMode":
                modes = modes[:-1] or (DEFAULT_MODE,)
            else:
                modes = (*(modes if command == "pushMode" else modes[:-1]), mode)
        return modes

    def underflows(self, modes: tuple[str, ...]) -> bool:
        """Whether it pops a mode that was never pushed, on which ANTLR's lexer throws."""
        steps = ({"pushMode": 1, "popMode": -1}.get(command, 0) for command, _ in self.moves)
        return 0 in itertools.accumulate(steps, initial=len(modes))


@dataclass
class Rule:
    name: str  # empty for a group, a repeat, a leaf or a token
    place: Place
    kind: Kind = Kind.CHOICE
    alternatives: list[Alternative] = field(default_factory=list)
    leaf: Characters | Shape | None = None
    lazy: bool = False  # a repeat or an option that is not greedy
    guarded: frozenset[int] = frozenset()  # the alternatives that have a predicate
    token: str = ""  # a token's type
    role: Role = Role.TEXT

    @property
    def item(self) -> int:
        """What a repeat repeats."""
        item = self.alternatives[1][0]
        assert isinstance(item, int)
        return item


def references(items: Iterable[Item]) -> Iterator[int]:
    return (item for item in items if isinstance(item, int))


def length(items: Iterable[Item], lengths: Sequence[float]) -> float:
    return sum(lengths[item] if isinstance(item, int) else len(item) for item in items)


class Grammar:
    """`text` is its files' content, for a model to read.

    `lexer_rules` are in the order of their priority. A grammar with none describes bytes, and has no tokens.
    """

    def __init__(
        self, rules: list[Rule], start: int, text: str, lexer_rules: Sequence[LexerRule] = ()
    ) -> None:
        self.rules, self.start, self.text, self.lexer_rules = rules, start, text, lexer_rules
        self.warnings: list[str] = []  # about what its files say and we cannot follow
        self.has_actions = False  # its lexer runs code, which may change modes
        self.children = [
            sorted({child for items in rule.alternatives for child in references(items)}) for rule in rules
        ]
        self.reachable = sorted(self._below(start) | {start})
        self._shortest: list[list[float]] = [[rule.leaf.width if rule.leaf else math.inf for rule in rules]]
        while (deeper := self._deepen(self._shortest[-1])) != self._shortest[-1]:
            self._shortest.append(deeper)

    def _deepen(self, lengths: list[float]) -> list[float]:
        return [
            min((length(items, lengths) for items in rule.alternatives), default=known)
            for rule, known in zip(self.rules, lengths, strict=True)
        ]

    def _below(self, number: int) -> set[int]:
        seen: set[int] = set()
        pending = [number]
        while pending:
            fresh = [child for child in self.children[pending.pop()] if child not in seen]
            seen.update(fresh)
            pending += fresh
        return seen

    def shortest(self, depth: int | None = None) -> list[float]:
        """For each rule, the fewest bytes that it derives within `depth` levels; infinite if it cannot."""
        last = len(self._shortest) - 1
        return self._shortest[last if depth is None else min(max(depth, 0), last)]

    def least_length(self, parts: Iterable[Part]) -> float:
        """The fewest bytes that they derive together."""
        return sum(length([item], self.shortest(depth)) for item, depth in parts)

    @property
    def least_depth(self) -> int:
        return next(depth for depth, lengths in enumerate(self._shortest) if lengths[self.start] < math.inf)

    @functools.cached_property
    def below(self) -> list[set[int]]:
        return [self._below(number) for number in range(len(self.rules))]

    def is_recursive(self, number: int) -> bool:
        """Whether it is a named rule that can hold itself."""
        return bool(self.rules[number].name) and number in self._below(number)

    def is_run(self, number: int) -> bool:
        """Whether it repeats single characters."""
        rule = self.rules[number]
        return rule.kind is Kind.REPEAT and isinstance(self.rules[rule.item].leaf, Characters)

    @property
    def named(self) -> list[int]:
        return [number for number in self.reachable if self.rules[number].name]

    @property
    def shapes(self) -> list[Shape]:
        leaves = (self.rules[number].leaf for number in self.reachable)
        return [leaf for leaf in leaves if isinstance(leaf, Shape)]

    @property
    def literals(self) -> set[bytes]:
        alternatives = (items for number in self.reachable for items in self.rules[number].alternatives)
        return {item for items in alternatives for item in items if isinstance(item, bytes)}


class Builder:
    """Collects rules from readers, in any order, and checks the whole."""

    def __init__(self, shape: Callable[[str, Place], Shape]) -> None:
        self.rules: list[Rule] = []
        self.lexer_rules: list[LexerRule] = []
        self._numbers: dict[str, int] = {}
        self._defined: dict[str, int] = {}
        self._placeholders: dict[str, int] = {}
        self._shape = shape

    def _add(self, rule: Rule) -> int:
        self.rules.append(rule)
        return len(self.rules) - 1

    def refer(self, name: str, place: Place) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._add(Rule(name, place))
        return self._numbers[name]

    def define(
        self, name: str, place: Place, alternatives: list[Alternative], guarded: frozenset[int] = frozenset()
    ) -> None:
        rule = self.rules[self.refer(name, place)]
        if name in self._defined:
            raise place.error(f"rule {name} is defined twice; the first is at {rule.place}")
        if not alternatives:
            raise place.error(f"rule {name} has no alternative; give it one, which may be empty")
        self._defined[name] = self._numbers[name]
        rule.place, rule.alternatives, rule.guarded = place, alternatives, guarded

    def group(self, place: Place, alternatives: list[Alternative]) -> int:
        if len(alternatives) == 1 and len(alternatives[0]) == 1 and isinstance(alternatives[0][0], int):
            return alternatives[0][0]
        return self._add(Rule("", place, alternatives=alternatives))

    def choice(self, place: Place, alternatives: list[Alternative], guarded: frozenset[int]) -> int:
        """A group that is a rule of its own, however little it holds."""
        return self._add(Rule("", place, alternatives=alternatives, guarded=guarded))

    def option(self, place: Place, items: Alternative, lazy: bool) -> int:
        return self._add(Rule("", place, alternatives=[items, ()], lazy=lazy))

    def repeat(self, place: Place, item: int, lazy: bool = False) -> int:
        return self._add(Rule("", place, Kind.REPEAT, [(), (item, len(self.rules))], lazy=lazy))

    def token(self, place: Place, name: str, alternatives: list[Alternative], role: Role) -> int:
        return self._add(Rule("", place, Kind.TOKEN, alternatives, token=name, role=role))

    def characters(self, place: Place, characters: Characters) -> int:
        return self._add(Rule("", place, Kind.LEAF, leaf=characters))

    def placeholder(self, name: str, place: Place) -> int:
        if name not in self._placeholders:
            self._placeholders[name] = self._add(Rule("", place, Kind.LEAF, leaf=self._shape(name, place)))
        return self._placeholders[name]

    def finish(self, start: str, first: Place, text: str) -> Grammar:
        for name, number in self._numbers.items():
            if name not in self._defined:
                hint = suggestion(name, self._defined) or "; define it"
                if name.startswith("<"):
                    hint += "; for literal text, write the alternative as a list of pieces"
                raise self.rules[number].place.error(f"rule {name} is not defined{hint}")
        if start not in self._defined:
            raise first.error(
                f"there is no start rule {start}{suggestion(start, self._defined)}; see --start"
            )
        grammar = Grammar(self.rules, self._defined[start], text, self.lexer_rules)
        endless = {number for number in grammar.reachable if grammar.shortest()[number] == math.inf}
        if endless:
            # Blame a rule that is endless by its own fault, not one that only uses such a rule.
            named = [number for number in sorted(endless) if self.rules[number].name]
            looping = [number for number in named if number in grammar.below[number]]
            rule = self.rules[min(looping or named, key=lambda number: len(grammar.below[number] & endless))]
            raise rule.place.error(
                f"rule {rule.name} has no finite derivation: each alternative recurses; add one that does not"
            )
        return grammar
