"""ANTLR 4 grammars, combined or split, through the parser that grammarinator ships."""

import functools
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
from fuzzer.grammar.rules import Alternative, Builder, Item
from fuzzer.grammar.source import Place, read_source

Node = Any  # of ANTLR's parse tree, which has no types
_Lexer: Any = g4.ANTLRv4Lexer  # type: ignore[attr-defined]
_Tree: Any = g4.ANTLRv4Parser  # type: ignore[attr-defined]
_DEFAULT_MODE = "DEFAULT_MODE"
_CHARACTER = re.compile(r"\\u\{[0-9a-fA-F]+\}|\\u[0-9a-fA-F]{4}|\\[pP]\{[^}]*\}|\\.|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_SKIPPING = {"skip", "channel"}


@dataclass(frozen=True)
class _Definition:
    name: str
    path: Path
    node: Node
    mode: str | None  # None for a parser rule

    @property
    def place(self) -> Place:
        return Place(self.path, self.node.start.line)

    @property
    def alternatives(self) -> list[Node]:
        if self.mode is None:
            return [labelled.alternative() for labelled in self.node.ruleBlock().ruleAltList().labeledAlt()]
        return list(self.node.lexerRuleBlock().lexerAltList().lexerAlt())

    @functools.cached_property
    def commands(self) -> dict[str, str]:
        found = _descendants(self.node, _Tree.LexerCommandContext) if self.mode else ()
        return {name: rest.rstrip(")") for name, _, rest in (c.getText().partition("(") for c in found)}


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
    """Reads `paths`, and the files beside them that they import or take their tokens from."""

    def __init__(self, paths: Sequence[Path], builder: Builder) -> None:
        self.texts: dict[Path, str] = {}
        self._builder = builder
        self._definitions: dict[str, _Definition] = {}
        self._declared: dict[str, Place] = {}  # in `tokens { }`
        self._given = {path.stem: path for path in paths}
        pending = [(path, False) for path in paths]
        for path, imported in pending:
            if path not in self.texts:
                pending += self._read(path, imported)
        self._spaced_modes = {d.mode for d in self._definitions.values() if self._skips_space(d)}
        self._define_all()

    @property
    def start(self) -> str | None:
        """The first parser rule that has EOF, or else the first."""
        rules = [d for d in self._definitions.values() if d.mode is None]
        whole = [
            d for d in rules if "EOF" in (t.getText() for t in _descendants(d.node, _Tree.TerminalContext))
        ]
        return next((d.name for d in whole or rules), None)

    def _read(self, path: Path, imported: bool) -> list[tuple[Path, bool]]:
        self.texts[path] = read_source(path)
        tree = _parse(path, self.texts[path])
        nodes = [(spec.getChild(0), _DEFAULT_MODE) for spec in tree.rules().ruleSpec()]
        nodes += [(node, m.identifier().getText()) for m in tree.modeSpec() for node in m.lexerRuleSpec()]
        for node, mode in nodes:
            lexical = isinstance(node, _Tree.LexerRuleSpecContext)
            name = (node.TOKEN_REF() if lexical else node.RULE_REF()).getText()
            definition = _Definition(name, path, node, mode if lexical else None)
            first = self._definitions.setdefault(name, definition)
            if first is not definition and (first.path == path or not imported):
                raise definition.place.error(f"rule {name} is defined twice; the first is at {first.place}")
        needed = []
        for prequel in tree.prequelConstruct():
            for token in _descendants(prequel.tokensSpec(), _Tree.IdentifierContext):
                self._declared[token.getText()] = Place(path, token.start.line)
            needed += [
                (d.identifier()[-1], True) for d in _descendants(prequel, _Tree.DelegateGrammarContext)
            ]
            options = _descendants(prequel, _Tree.OptionContext)
            needed += [(o.optionValue(), False) for o in options if o.identifier().getText() == "tokenVocab"]
        return [(self._beside(path, node), is_import) for node, is_import in needed]

    def _beside(self, path: Path, node: Node) -> Path:
        name = Path(node.getText().strip("'")).name
        other = self._given.setdefault(name, path.with_name(f"{name}.g4"))
        if not other.is_file():
            raise Place(path, node.start.line).error(
                f"needs {name}.g4; put it beside this file, or name it too"
            )
        return other

    def _skips_space(self, definition: _Definition) -> bool:
        def is_space(node: Node, seen: frozenset[str]) -> bool:
            """Whether one of its alternatives can be a lone space."""
            for elements in _descendants(node, _Tree.LexerElementsContext):
                needed = [e for e in elements.lexerElement() if e.getText()[-1] not in "*?"]
                for element in (needed or elements.lexerElement()) if len(needed) < 2 else ():
                    text, place = element.getText().rstrip("+*?"), definition.place
                    if element.lexerBlock():
                        found = is_space(element, seen)
                    elif text in self._definitions:
                        found = text not in seen and is_space(self._definitions[text].node, seen | {text})
                    elif text.startswith("["):
                        found = any(low <= 32 <= high for low, high in _set_ranges(text, place))
                    else:
                        found = text in ("' '", "'\\u0020'")
                    if found:
                        return True
            return False

        return bool(_SKIPPING & definition.commands.keys()) and is_space(definition.node, frozenset())

    def _define_all(self) -> None:
        builder = self._builder
        retyped: dict[str, list[Alternative]] = {name: [] for name in self._declared}
        for d in self._definitions.values():
            if "type" in d.commands:
                retyped.setdefault(d.commands["type"], []).append((builder.refer(d.name, d.place),))
        for d in self._definitions.values():
            prefix = self._gathered_prefix(d)
            alternatives = [(*prefix, *self._sequence(node, d)) for node in d.alternatives]
            builder.define(d.name, d.place, alternatives + retyped.pop(d.name, []))
        for name, place in self._declared.items():
            if name in retyped:
                # With no rule for it, only the lexer's own code could make it.
                builder.define(name, place, retyped[name] or [()])

    def _gathered_prefix(self, token: _Definition) -> Alternative:
        """What `-> more` has gathered when `token` ends it: an opening, then that mode's own pieces."""
        if token.mode in (None, _DEFAULT_MODE) or "more" in token.commands or token.node.FRAGMENT():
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
        if owner.mode is None:
            elements = alternative.element()
        else:
            elements = alternative.lexerElements().lexerElement() if alternative.lexerElements() else []
        return tuple(item for element in elements for item in self._element(element, owner))

    def _element(self, element: Node, owner: _Definition) -> Alternative:
        if element.actionBlock():
            return ()
        builder, place = self._builder, Place(owner.path, element.start.line)
        core, suffix = element.getChild(0), element.ebnfSuffix()
        if isinstance(core, _Tree.LabeledElementContext):
            core = core.atom() or core.block()
        elif isinstance(core, _Tree.EbnfContext):
            core, suffix = core.block(), core.blockSuffix()
        items: Alternative
        if isinstance(core, _Tree.BlockContext | _Tree.LexerBlockContext):
            inner = core.lexerAltList().lexerAlt() if owner.mode else core.altList().alternative()
            items = (builder.group(place, [self._sequence(node, owner) for node in inner]),)
        else:
            items = self._lexer_atom(core, place) if owner.mode else self._parser_atom(core, place)
        if suffix is None:
            return items
        if suffix.getText()[0] == "?":
            return (builder.group(place, [items, ()]),)
        item = builder.group(place, [items])
        return (*([item] if suffix.getText()[0] == "+" else []), builder.repeat(place, item))

    def _terminal(self, word: str, place: Place) -> Item:
        if not word.startswith("'"):
            return self._builder.refer(word, place)
        text = _literal(word, place)
        if re.fullmatch(f">{NAME}<", text):
            return self._builder.placeholder(text[1:-1], place)
        return text.encode(errors="surrogatepass")

    def _token(self, word: str, place: Place) -> Alternative:
        """Where the lexer skips spaces, one goes before each token, so that two never run together."""
        if word == "EOF":
            return ()
        definition = self._definitions.get(word) or self._by_literal.get(word)
        spaced = (definition.mode if definition else _DEFAULT_MODE) in self._spaced_modes
        return (*([b" "] if spaced else []), self._terminal(word, place))

    @functools.cached_property
    def _by_literal(self) -> dict[str, _Definition]:
        tokens = [d for d in reversed(self._definitions.values()) if d.mode]
        return {e.getText(): d for d in tokens if (e := d.alternatives[0].lexerElements())}

    def _parser_atom(self, atom: Node, place: Place) -> Alternative:
        if atom.ruleref():
            return (self._builder.refer(atom.ruleref().RULE_REF().getText(), place),)
        if atom.terminal():
            return self._token(atom.terminal().getChild(0).getText(), place)
        words = [element.getChild(0).getText() for element in _descendants(atom, _Tree.SetElementContext)]
        barred = {self._by_literal[word].name if word in self._by_literal else word for word in words}
        tokens = [
            self._token(d.name, place)
            for d in self._definitions.values()
            if d.mode and d.name not in barred and not d.node.FRAGMENT()
            if not {"more", *_SKIPPING} & d.commands.keys()
        ]
        if not tokens:
            raise place.error(f"{atom.getText()} leaves no token to choose")
        return (self._builder.group(place, tokens),)

    def _lexer_atom(self, atom: Node, place: Place) -> Alternative:
        if atom.terminal():
            word = atom.terminal().getChild(0).getText()
            return () if word in ("EOF", "''") else (self._terminal(word, place),)
        characters = self._characters(atom, place, frozenset())
        if not characters.ranges and not atom.getText().lower().startswith(("[\\ud", "'\\ud")):
            raise place.error(f"{atom.getText()} holds no character")
        # Sets of surrogates come in pairs, for characters that other sets offer whole.
        return (self._builder.characters(place, characters),) if characters.ranges else ()

    def _characters(self, node: Node, place: Place, seen: frozenset[str]) -> Characters:
        """The set that a lexer atom, or a member of a negated set, stands for."""
        first = node.getChild(0)
        word = first.getText()
        if isinstance(first, _Tree.CharacterRangeContext):
            low, high = (_literal(end.getText(), place) for end in first.STRING_LITERAL())
            return Characters([_range(low, high, place)])
        if word == ".":
            return Characters([]).inverted()
        if word.startswith("["):
            return Characters(_set_ranges(word, place))
        if word.startswith("'"):
            return Characters([_range(_literal(word, place), _literal(word, place), place)])
        if isinstance(first, _Tree.NotSetContext):
            members = list(_descendants(first, _Tree.SetElementContext))
        elif word in self._definitions and word not in seen:
            members = list(_descendants(self._definitions[word].node, _Tree.LexerAtomContext))
        else:
            raise place.error(f"rule {word} is not defined as a set of characters")
        union = Characters(r for m in members for r in self._characters(m, place, seen | {word}).ranges)
        return union.inverted() if isinstance(first, _Tree.NotSetContext) else union
