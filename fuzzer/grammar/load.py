"""From the names on a command line to one checked grammar."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.grammar.constraints import Constraints, read_constraints
from fuzzer.grammar.dictionary import START, Table, read_dictionary, read_table
from fuzzer.grammar.rules import Builder, Grammar
from fuzzer.grammar.shapes import Shape
from fuzzer.grammar.source import Place, read_source, suggestion
from fuzzer.grammar.tokens.warnings import find_warnings

if TYPE_CHECKING:
    from fuzzer.grammar.antlr import AntlrReader

SHIPPED = {path.stem.lower(): path for path in sorted(Path(__file__).with_name("grammars").glob("*.*"))}
_CONSTRAINTS = (".constraints", ".txt")


def _locate(path: Path) -> Path:
    if str(path) in SHIPPED and not path.is_file():
        return SHIPPED[str(path)]
    if not os.path.isfile(path):
        raise UsageError(f"{path}: no such file; name a grammar file, or one of {', '.join(SHIPPED)}")
    if path.suffix.lower() not in (".g4", ".py", ".json", *_CONSTRAINTS):
        raise UsageError(f"{path}: a grammar's name must end in .g4, .py or .json")
    return path


class _Placeholders:
    """Matches a grammar's placeholders with their constraints."""

    def __init__(self, constraints: Constraints | None) -> None:
        self._constraints = constraints
        self._shapes = {} if constraints is None else read_constraints(constraints)
        self._unused = dict(self._shapes)

    def shape(self, name: str, place: Place) -> Shape:
        if name not in self._shapes:
            if isinstance(self._constraints, Path):
                remedy = f"add a line to {self._constraints}"
            else:
                remedy = "give constraints" if self._constraints is None else "add it to the constraints"
            raise place.error(
                f"placeholder >{name}< has no constraint{suggestion(name, self._shapes)}; {remedy}"
            )
        self._unused.pop(name, None)
        return self._shapes[name][0]

    def check_all_used(self) -> None:
        for name, (_, place) in self._unused.items():
            raise place.error(
                f"the grammar has no placeholder >{name}<; remove its constraint, or use it in a rule"
            )

    def unreached(self, grammar: Grammar) -> list[str]:
        """A warning for each constraint that can have no effect."""
        reached = {shape.name for shape in grammar.shapes}
        return [
            f"{place}: no input has >{name}<, since the start rule does not lead to it"
            for name, (_, place) in self._shapes.items()
            if name not in reached
        ]


def load(
    source: Sequence[Path] | Table, constraints: Constraints | None = None, start: str | None = None
) -> Grammar:
    """A path that ends in .constraints or .txt is taken for `constraints`. Raises UsageError."""
    if isinstance(source, Mapping):
        placeholders = _Placeholders(constraints)
        read_table(source, builder := Builder(placeholders.shape))
        placeholders.check_all_used()
        grammar = builder.finish(_bracketed(start), Place("grammar"), repr(source))
        grammar.warnings = placeholders.unreached(grammar)
        return grammar
    files = list(dict.fromkeys(map(_locate, source)))
    for path in [path for path in files if path.suffix.lower() in _CONSTRAINTS]:
        if constraints is not None:
            others = constraints if isinstance(constraints, Path) else "the others"
            raise UsageError(f"{path}: a second constraints file; join it to {others}")
        constraints = path
        files.remove(path)
    if not files:
        raise UsageError(f"no grammar; name a .g4, .py or .json file, or one of {', '.join(SHIPPED)}")
    antlr = [path for path in files if path.suffix.lower() == ".g4"]
    if antlr and antlr != files:
        raise UsageError(
            f"{antlr[0]}: an ANTLR grammar cannot be joined to a dictionary grammar; name one kind"
        )
    placeholders = _Placeholders(constraints)
    builder = Builder(placeholders.shape)
    if antlr:
        reader = _read_antlr(antlr, builder)
        texts, start = reader.texts, start or reader.start
        if start is None:
            raise Place(antlr[0], 1).error(
                "no parser rule; name the parser's file too, or a rule with --start"
            )
    else:
        texts, start = {path: read_source(path) for path in files}, _bracketed(start)
        for path, text in texts.items():
            read_dictionary(path, text, builder)
    placeholders.check_all_used()
    text = "\n".join(
        [*texts.values(), *([read_source(constraints)] if isinstance(constraints, Path) else [])]
    )
    grammar = builder.finish(start, Place(files[0], 1), text)
    if grammar.lexer_rules:
        grammar.has_actions = reader.has_lexer_actions
        grammar.warnings = find_warnings(grammar, reader.predicates, reader.actions, reader.unknown_commands)
    grammar.warnings += placeholders.unreached(grammar)
    return grammar


def _bracketed(start: str | None) -> str:
    return f"<{start.strip('<>')}>" if start else START


def _read_antlr(paths: Sequence[Path], builder: Builder) -> "AntlrReader":
    require("grammar", "grammarinator", f"{paths[0]}: reading ANTLR")
    from fuzzer.grammar.antlr import AntlrReader

    try:
        return AntlrReader(paths, builder, scannerless=set(paths) <= set(SHIPPED.values()))
    except RecursionError:
        raise Place(paths[0], 1).error("groups are nested too deeply; give some a rule") from None
