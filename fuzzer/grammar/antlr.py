"""ANTLR 4 grammars, combined or split, through the parser that grammarinator ships."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from antlr4 import CommonTokenStream, InputStream
from antlr4.error.ErrorListener import ErrorListener
from grammarinator.tool import g4

from fuzzer.grammar.characters import Characters, Range
from fuzzer.grammar.constraints import NAME
from fuzzer.grammar.rules import DEFAULT_MODE, Alternative, Builder, Item, LexerRule, Role
from fuzzer.grammar.source import Place, read_source

Node = Any  # of ANTLR's parse tree, which has no types
_Lexer: Any = g4.ANTLRv4Lexer  # type: ignore[attr-defined]
_Tree: Any = g4.ANTLRv4Parser  # type: ignore[attr-defined]
_CHARACTER = re.compile(r"\\u\{[0-9a-fA-F]+\}|\\u[0-9a-fA-F]{4}|\\[pP]\{[^}]*\}|\\.|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_PARSERS_CHANNEL = ("0", "DEFAULT_TOKEN_CHANNEL")
_MOVES = ("mode", "pushMode", "popMode")
_COMMANDS = ("skip", "more", "type", "channel", *_MOVES)
_LAYOUT = {"INDENT": Role.INDENT, "DEDENT": Role.DEDENT, "OUTDENT": Role.DEDENT, "UNINDENT": Role.DEDENT}


@dataclass(frozen=True)
class _Definition:
    name: str
    path: Path
    node: Node
    mode: str | None  # None for a parser rule
    ignores_case: bool

    @property
    def place(self) -> Place:
        return Place(self.path, self.node.start.line)

    @property
    def alternatives(self) -> list[Node]:
        if self.mode is None:
            return [labelled.alternative() for labelled in self.node.ruleBlock().ruleAltList().labeledAlt()]
        return list(self.node.lexerRuleBlock().lexerAltList().lexerAlt())

    @functools.cached_property
    def mentioned(self) -> set[str]:
        """The rules and tokens that a parser rule uses."""
        kinds = (_Tree.TerminalContext, _Tree.RulerefContext)
        return {node.getChild(0).getText() for kind in kinds for node in _descendants(self.node, kind)}

    @functools.cached_property
    def all_commands(self) -> list[tuple[str, str]]:
        """Those of its first alternative that has any, each with its argument."""
        lists = _descendants(self.node, _Tree.LexerCommandsContext) if self.mode else iter(())
        texts = (command.getText() for command in _descendants(next(lists, None), _Tree.LexerCommandContext))
        return [(name, rest.rstrip(")")) for name, _, rest in (text.partition("(") for text in texts)]

    @functools.cached_property
    def commands(self) -> dict[str, str]:
        return dict(self.all_commands)

    @property
    def type(self) -> str:
        return self.commands.get("type", self.name)

    @property
    def hidden(self) -> bool:
        return "skip" in self.commands or self.commands.get("channel", "0") not in _PARSERS_CHANNEL

    @property
    def is_tried(self) -> bool:
        """Whether the lexer tries it, as it does each of its rules but the fragments."""
        return self.mode is not None and not self.node.FRAGMENT()

    @property
    def literal(self) -> str | None:
        """The quoted text that it consists of, which a parser rule may write in place of its name."""
        first, *others = self.alternatives
        word, *rest = [element.getText() for element in _elements(first)] or [""]
        # As in ANTLR, code may follow the literal, but not come before it.
        is_literal = word.startswith("'") and not others and all(text.startswith("{") for text in rest)
        return word if is_literal else None


@dataclass(frozen=True)
class _Importer:
    """ANTLR ignores an imported file's options, and applies those of the file that imports it."""

    ignores_case: bool


class _Errors(ErrorListener):  # type: ignore[misc]
    def __init__(self, path: Path) -> None:
        self._path = path

    def syntaxError(self, _: Any, symbol: Any, line: int, column: int, message: str, error: Any) -> None:
        raise Place(self._path, line).error(f"not ANTLR 4 syntax: {message[:200]}")


def _descendants(node: Node, kind: type) -> Iterator[Node]:
    for child in getattr(node, "children", None) or ():
        if isinstance(child, kind):
            yield child
        else:
            yield from _descendants(child, kind)


def _elements(alternative: Node) -> list[Node]:
    if isinstance(alternative, _Tree.LexerAltContext):
        return list(alternative.lexerElements().lexerElement()) if alternative.lexerElements() else []
    return list(alternative.element())


def _guarded(alternatives: Sequence[Node]) -> frozenset[int]:
    return frozenset(
        index
        for index, alternative in enumerate(alternatives)
        if any(element.actionBlock() and element.QUESTION() for element in _elements(alternative))
    )


def _ignores_case(options: Node, otherwise: bool) -> bool:
    for option in _descendants(options, _Tree.OptionContext):
        if option.identifier().getText() == "caseInsensitive":
            return bool(option.optionValue().getText() == "true")
    return otherwise


def _parse(path: Path, text: str) -> Node:
    lexer = _Lexer(InputStream(text))
    parser = _Tree(CommonTokenStream(lexer))
    for recogniser in (lexer, parser):
        recogniser.removeErrorListeners()
        recogniser.addErrorListener(_Errors(path))
    tree = parser.grammarSpec()
    # The lexer hides what it cannot read, where ANTLR itself would refuse it.
    for token in parser.getTokenStream().tokens:
        if token.type == _Lexer.ERRCHAR:
            raise Place(path, token.line).error(f"not ANTLR 4 syntax: stray character {token.text!r}")
    return tree


def _character(word: str, place: Place) -> str:
    if len(word) == 1:
        return word
    if word[1] != "u":
        return _ESCAPES.get(word[1], word[1])
    if len(word) == 2 or (code := int(word[2:].strip("{}"), 16)) > 0x10FFFF:
        raise place.error(f"{word} is not a character; write \\uXXXX or \\u{{XXXXXX}}")
    return chr(code)


def _literal(quoted: str, place: Place) -> str:
    text = "".join(_character(word, place) for word in _CHARACTER.findall(quoted[1:-1]))
    # A pair of surrogates is how older grammars write one character.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


@functools.cache
def _property(word: str) -> list[Range]:
    import regex  # type: ignore[import-untyped]

    everything = "".join(map(chr, range(0x110000)))
    try:
        return [(run.start(), run.end() - 1) for run in regex.finditer(word + "+", everything)]
    except regex.error:
        return []


def _set_ranges(bracketed: str, place: Place) -> list[Range]:
    words, ranges = _CHARACTER.findall(bracketed[1:-1]), []
    while words:
        word = words.pop(0)
        if word[:3] in ("\\p{", "\\P{"):
            if not _property(word):
                raise place.error(f"{word} is not a known Unicode property")
            ranges += _property(word)
            continue
        last = word
        if len(words) > 1 and words[0] == "-":
            last, words = words[1], words[2:]
        ranges.append(_range(_character(word, place), _character(last, place), place))
    return ranges


def _range(low: str, high: str, place: Place) -> Range:
    if len(low) != 1 or len(high) != 1 or low > high:
        raise place.error(f"{low!r} to {high!r} is not a range of single characters, lowest first")
    return ord(low), ord(high)


class AntlrReader:
    """Reads `paths`, and the files beside them that they import or take their tokens from.

    With `scannerless`, a lexer rule is just a pattern of bytes, like any other rule.
    """

    def __init__(self, paths: Sequence[Path], builder: Builder, scannerless: bool) -> None:
        self.texts: dict[Path, str] = {}
        self.predicates: list[Place] = []
        self.actions: list[Place] = []
        self._scannerless = scannerless
        self._tokens: dict[str, int] = {}  # the rule for each type of token
        self._builder = builder
        self._definitions: dict[str, _Definition] = {}
        self._declared: dict[str, Place] = {}  # in `tokens { }`
        self._given = {path.stem: path for path in paths}
        pending: list[tuple[Path, _Importer | None]] = [(path, None) for path in paths]
        for path, importer in pending:
            if path not in self.texts:
                pending += self._read(path, importer)
        self._define_all()

    @property
    def start(self) -> str | None:
        """The first parser rule that has EOF, or the outermost rule around that one; or else the first."""
        rules = [d for d in self._definitions.values() if d.mode is None]
        whole = next((d for d in rules if "EOF" in d.mentioned), None)
        if not whole:
            return next((d.name for d in rules), None)
        around = [whole]
        for inner in around:
            users = [d for d in rules if inner.name in d.mentioned and d is not inner]
            if not users:
                return inner.name
            around += [d for d in users if d not in around]
        return whole.name

    @property
    def has_lexer_actions(self) -> bool:
        return any(
            not element.QUESTION()
            for d in self._definitions.values()
            for element in (block.parentCtx for block in _descendants(d.node, _Tree.ActionBlockContext))
            if isinstance(element, _Tree.LexerElementContext)
        )

    @property
    def unknown_commands(self) -> list[tuple[Place, str]]:
        """Lexer commands that ANTLR would refuse, for their name or their mode."""
        modes = {DEFAULT_MODE, *(d.mode for d in self._definitions.values())}
        return [
            (d.place, f"{name}({argument})" if argument else name)
            for d in self._definitions.values()
            for name, argument in d.all_commands
            if name not in _COMMANDS or (name in _MOVES and argument.isidentifier() and argument not in modes)
        ]

    def _read(self, path: Path, importer: _Importer | None) -> list[tuple[Path, _Importer | None]]:
        self.texts[path] = read_source(path)
        tree = _parse(path, self.texts[path])
        nodes = [(spec.getChild(0), DEFAULT_MODE) for spec in tree.rules().ruleSpec()]
        nodes += [(node, m.identifier().getText()) for m in tree.modeSpec() for node in m.lexerRuleSpec()]
        ignores_case = any(_ignores_case(prequel, False) for prequel in tree.prequelConstruct())
        ignores_case = importer.ignores_case if importer else ignores_case
        for node, mode in nodes:
            lexical = isinstance(node, _Tree.LexerRuleSpecContext)
            name = (node.TOKEN_REF() if lexical else node.RULE_REF()).getText()
            definition = _Definition(
                name, path, node, mode if lexical else None, _ignores_case(node, ignores_case)
            )
            first = self._definitions.setdefault(name, definition)
            if first is not definition and (first.path == path or not importer):
                raise definition.place.error(f"rule {name} is defined twice; the first is at {first.place}")
        needed: list[tuple[Node, _Importer | None]] = []
        for prequel in tree.prequelConstruct():
            for token in _descendants(prequel.tokensSpec(), _Tree.IdentifierContext):
                self._declared[token.getText()] = Place(path, token.start.line)
            needed += [
                (d.identifier()[-1], _Importer(ignores_case))
                for d in _descendants(prequel, _Tree.DelegateGrammarContext)
            ]
            options = _descendants(prequel, _Tree.OptionContext)
            needed += [(o.optionValue(), None) for o in options if o.identifier().getText() == "tokenVocab"]
        return [(self._beside(path, node), by) for node, by in needed]

    def _beside(self, path: Path, node: Node) -> Path:
        name = Path(node.getText().strip("'")).name
        other = self._given.setdefault(name, path.with_name(f"{name}.g4"))
        if not other.is_file():
            raise Place(path, node.start.line).error(
                f"needs {name}.g4; put it beside this file, or name it too"
            )
        return other

    def _define_all(self) -> None:
        builder = self._builder
        for d in self._definitions.values():
            alternatives = [self._sequence(node, d) for node in d.alternatives]
            builder.define(d.name, d.place, alternatives, _guarded(d.alternatives))
        # The literals of parser rules are in the list by now, and so they win a tie, as in ANTLR.
        for d in self._definitions.values():
            if d.is_tried and d.mode and not self._scannerless:
                moves = tuple(command for command in d.all_commands if command[0] in _MOVES)
                number, more = builder.refer(d.name, d.place), "more" in d.commands
                builder.lexer_rules.append(
                    LexerRule(number, d.type, d.mode, d.hidden, more, moves, d.ignores_case)
                )

    def _gathered_prefix(self, token: _Definition) -> Alternative:
        """What `-> more` has gathered when `token` ends it: an opening, then that mode's own pieces."""
        if token.mode in (None, DEFAULT_MODE) or "more" in token.commands or token.node.FRAGMENT():
            return ()
        builder, place = self._builder, token.place
        gathering = [d for d in self._definitions.values() if "more" in d.commands]
        openings = [
            d for d in gathering if token.mode in (d.commands.get("mode"), d.commands.get("pushMode"))
        ]
        pieces = [d for d in gathering if d.mode == token.mode]

        def one_of(definitions: list[_Definition]) -> int:
            return builder.group(place, [(builder.refer(d.name, place),) for d in definitions])

        if not openings:
            return ()
        return (one_of(openings), *([builder.repeat(place, one_of(pieces))] if pieces else []))

    def _sequence(self, alternative: Node, owner: _Definition) -> Alternative:
        return tuple(item for element in _elements(alternative) for item in self._element(element, owner))

    def _element(self, element: Node, owner: _Definition) -> Alternative:
        builder, place = self._builder, Place(owner.path, element.start.line)
        if element.actionBlock():
            (self.predicates if element.QUESTION() else self.actions).append(place)
            return ()
        core, suffix = element.getChild(0), element.ebnfSuffix()
        if isinstance(core, _Tree.LabeledElementContext):
            core = core.atom() or core.block()
        elif isinstance(core, _Tree.EbnfContext):
            core, suffix = core.block(), core.blockSuffix()
        items: Alternative
        if isinstance(core, _Tree.BlockContext | _Tree.LexerBlockContext):
            inner = core.lexerAltList().lexerAlt() if owner.mode else core.altList().alternative()
            alternatives, guarded = [self._sequence(node, owner) for node in inner], _guarded(inner)
            items = (
                builder.choice(place, alternatives, guarded)
                if guarded
                else builder.group(place, alternatives),
            )
        elif owner.mode:
            items = self._lexer_atom(core, place, owner.ignores_case)
        else:
            items = self._parser_atom(core, place)
        if suffix is None:
            return items
        sign, lazy = suffix.getText()[0], len(suffix.getText()) > 1
        if sign == "?":
            return (builder.option(place, items, lazy),)
        item = builder.group(place, [items])
        return (*([item] if sign == "+" else []), builder.repeat(place, item, lazy))

    def _terminal(self, word: str, place: Place) -> Item:
        if not word.startswith("'"):
            return self._builder.refer(word, place)
        text = _literal(word, place)
        if re.fullmatch(f">{NAME}<", text):
            return self._builder.placeholder(text[1:-1], place)
        return text.encode(errors="surrogatepass")

    def _token(self, word: str, place: Place) -> Alternative:
        """What a parser rule means by a token's name or a literal."""
        if self._scannerless:
            return () if word == "EOF" else (self._terminal(word, place),)
        name = self._type_of(word)
        if name not in self._tokens:
            makers = self._makers(name, place)
            role = Role.TEXT if makers else self._role(name)
            known = self._definitions[name].place if name in self._definitions else self._declared.get(name)
            self._tokens[name] = self._builder.token(known or place, name, makers or [()], role)
        return (self._tokens[name],)

    def _type_of(self, word: str) -> str:
        return self._by_literal[word].type if word in self._by_literal else word

    def _makers(self, name: str, place: Place) -> list[Alternative]:
        """Each way for the lexer to make a type of token."""
        builder = self._builder
        if name.startswith("'"):
            if name == "''":
                raise place.error("a literal cannot be empty; leave the alternative empty instead")
            number = builder.choice(place, [(self._terminal(name, place),)], frozenset())
            ignores_case = any(d.ignores_case for d in self._definitions.values() if d.mode is None)
            builder.lexer_rules.append(LexerRule(number, name, ignores_case=ignores_case))
            return [(number,)]
        found = self._by_type.get(name, [])
        found = [d for d in found if not d.hidden] or found
        if found or name == "EOF" or (name in self._declared and name not in self._definitions):
            return [(*self._gathered_prefix(d), builder.refer(d.name, place)) for d in found]
        return [(builder.refer(name, place),)]  # a fragment, or else an error that the builder reports

    def _role(self, name: str) -> Role:
        """Of a token that no rule makes."""
        if name == "EOF":
            return Role.END
        return _LAYOUT.get(name.upper()) or (Role.LINE_BREAK if name in self._before_indent else Role.UNKNOWN)

    @functools.cached_property
    def _before_indent(self) -> set[str]:
        rules = (d.node for d in self._definitions.values() if d.mode is None)
        return {
            before.getText()
            for rule in rules
            for before, after in itertools.pairwise(_descendants(rule, _Tree.TerminalContext))
            if _LAYOUT.get(after.getText().upper()) is Role.INDENT
            and before.parentCtx.parentCtx.parentCtx is after.parentCtx.parentCtx.parentCtx
        }

    @functools.cached_property
    def _by_type(self) -> dict[str, list[_Definition]]:
        found: dict[str, list[_Definition]] = {}
        for d in self._definitions.values():
            if d.is_tried and "more" not in d.commands:
                found.setdefault(d.type, []).append(d)
        return found

    @functools.cached_property
    def _by_literal(self) -> dict[str, _Definition]:
        tokens = [d for d in reversed(self._definitions.values()) if d.is_tried]
        return {literal: d for d in tokens if (literal := d.literal)}

    def _parser_atom(self, atom: Node, place: Place) -> Alternative:
        if atom.ruleref():
            return (self._builder.refer(atom.ruleref().RULE_REF().getText(), place),)
        if atom.terminal():
            return self._token(atom.terminal().getChild(0).getText(), place)
        words = [element.getChild(0).getText() for element in _descendants(atom, _Tree.SetElementContext)]
        barred = set(map(self._type_of, words))
        visible = [name for name, makers in self._by_type.items() if not all(d.hidden for d in makers)]
        tokens = [self._token(name, place) for name in visible if name not in barred]
        if not tokens:
            raise place.error(f"{atom.getText()} leaves no token to choose")
        return (self._builder.group(place, tokens),)

    def _lexer_atom(self, atom: Node, place: Place, ignores_case: bool) -> Alternative:
        if atom.terminal():
            word = atom.terminal().getChild(0).getText()
            return () if word in ("EOF", "''") else (self._terminal(word, place),)
        characters = self._characters(atom, place, frozenset(), ignores_case)
        if not characters.ranges and not atom.getText().lower().startswith(("[\\ud", "'\\ud")):
            raise place.error(f"{atom.getText()} holds no character")
        # Surrogates come in pairs. The first set stands for the whole character, and the second for nothing.
        characters = characters if characters.ranges else characters.after_high_surrogates()
        return (self._builder.characters(place, characters),) if characters.ranges else ()

    def _characters(self, node: Node, place: Place, seen: frozenset[str], ignores_case: bool) -> Characters:
        """The set that a lexer atom, or a member of a negated set, stands for."""
        first = node.getChild(0)
        word = first.getText()
        if word == ".":
            return Characters([]).inverted()
        if word[0] in "['":
            if isinstance(first, _Tree.CharacterRangeContext):
                low, high = (_literal(end.getText(), place) for end in first.STRING_LITERAL())
                found = Characters([_range(low, high, place)])
            elif word[0] == "[":
                found = Characters(_set_ranges(word, place))
            else:
                found = Characters([_range(_literal(word, place), _literal(word, place), place)])
            return found.in_both_cases() if ignores_case else found
        if isinstance(first, _Tree.NotSetContext):
            members = list(_descendants(first, _Tree.SetElementContext))
        elif word in self._definitions and word not in seen:
            members = list(_descendants(self._definitions[word].node, _Tree.LexerAtomContext))
        else:
            raise place.error(f"rule {word} is not defined as a set of characters")
        sets = (self._characters(member, place, seen | {word}, ignores_case) for member in members)
        union = Characters(one for characters in sets for one in characters.ranges)
        return union.inverted() if isinstance(first, _Tree.NotSetContext) else union
