"""Dictionary grammars, `{"<start>": ["<a>,<b>"], ...}`: in memory, Python (read, never run) or JSON."""

import ast
import json
import re
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path

from fuzzer.grammar.constraints import NAME
from fuzzer.grammar.rules import Alternative, Builder, Item
from fuzzer.grammar.source import Place

START = "<start>"
_RULE = r"<[^<>\s]+>"
_MARK = re.compile(rf"({_RULE}|>{NAME}<)")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_KEY = 'a key must be a rule\'s name in angle brackets, such as "<start>"'
_NO_OPTIONS = "options on an alternative are not supported; keep its text alone"

Table = Mapping[str, Sequence[str | bytes | Sequence[str | bytes]]]


def read_table(table: Table, builder: Builder) -> None:
    for name, given in table.items():
        place = Place("grammar", key=name)
        if not (isinstance(name, str) and re.fullmatch(_RULE, name)):
            raise place.error(_KEY)
        if not isinstance(given, list | tuple):
            raise place.error(f"must be a list of alternatives, not {type(given).__name__}")
        alternatives = []
        for alternative in given:
            is_list = isinstance(alternative, list | tuple)
            items: list[Item] = []
            for piece in alternative if is_list else [alternative]:
                if is_list and isinstance(piece, Mapping):
                    raise place.error(_NO_OPTIONS)
                if not isinstance(piece, str | bytes):
                    raise place.error(
                        f"an alternative must be a string or a list of them, not {type(piece).__name__}"
                    )
                items += _items(piece, is_list, place, table, builder)
            alternatives.append(tuple(items))
        builder.define(name, place, alternatives)


def read_dictionary(path: Path, text: str, builder: Builder) -> None:
    table = _find_table(path, _parse(path, text))
    names: set[object] = {key.value for key in table.keys if isinstance(key, ast.Constant)}
    for key, value in zip(table.keys, table.values, strict=True):
        place = Place(path, (key or value).lineno)
        if not (
            isinstance(key, ast.Constant) and isinstance(key.value, str) and re.fullmatch(_RULE, key.value)
        ):
            raise place.error(_KEY)
        if not isinstance(value, ast.List | ast.Tuple):
            raise place.error(
                f"rule {key.value} must be a literal list of alternatives; the file is never run"
            )
        alternatives = [_alternative(path, node, names, builder) for node in value.elts]
        builder.define(key.value, place, alternatives)


def _parse(path: Path, text: str) -> ast.Module:
    try:
        if path.suffix.lower() == ".json":
            json.loads(text)
            # With its strings respelled, JSON is Python, whose parser keeps lines and repeated keys.
            text = "(" + _JSON_STRING.sub(lambda match: ascii(json.loads(match[0])), text) + ")"
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (json.JSONDecodeError, SyntaxError) as error:
        language = "JSON" if path.suffix.lower() == ".json" else "Python"
        raise Place(path, error.lineno or 1).error(f"not valid {language}: {error.msg}") from None
    except (RecursionError, MemoryError, ValueError):
        raise Place(path, 1).error("nested too deeply, or holds a huge number") from None


def _find_table(path: Path, module: ast.Module) -> ast.Dict:
    values = [s.value for s in module.body if isinstance(s, ast.Assign | ast.AnnAssign | ast.Expr)]
    tables = [value for value in values if isinstance(value, ast.Dict)]
    starting = [t for t in tables if any(isinstance(k, ast.Constant) and k.value == START for k in t.keys)]
    tables = starting or tables
    if not tables:
        raise Place(path, 1).error('no grammar; write a dictionary such as {"<start>": ["a", "b"]}')
    if len(tables) > 1:
        raise Place(path, tables[1].lineno).error("a second grammar; keep one in each file")
    return tables[0]


def _alternative(path: Path, node: ast.expr, names: set[object], builder: Builder) -> Alternative:
    if isinstance(node, ast.Tuple) and len(node.elts) == 2 and isinstance(node.elts[1], ast.Dict | ast.Call):
        raise Place(path, node.lineno).error(_NO_OPTIONS)
    items: list[Item] = []
    pieces = node.elts if isinstance(node, ast.List | ast.Tuple) else None
    for piece in [node] if pieces is None else pieces:
        place = Place(path, piece.lineno)
        if not (isinstance(piece, ast.Constant) and isinstance(piece.value, str | bytes)):
            raise place.error(
                "an alternative must be a literal string, or a list of them; the file is never run"
            )
        items += _items(piece.value, pieces is not None, place, names, builder)
    return tuple(items)


def _items(
    value: str | bytes, is_piece: bool, place: Place, names: Container[object], builder: Builder
) -> Iterator[Item]:
    encoding = "latin-1" if isinstance(value, bytes) else "utf-8"
    text = value.decode(encoding) if isinstance(value, bytes) else value
    for word, marked in _words(text, is_piece, names):
        if not marked:
            try:
                yield word.encode(encoding)
            except UnicodeEncodeError:
                raise place.error("a lone surrogate has no UTF-8 form; write bytes instead") from None
        elif word.startswith("<"):
            yield builder.refer(word, place)
        else:
            yield builder.placeholder(word[1:-1], place)


def _words(text: str, is_piece: bool, names: Container[object]) -> Iterator[tuple[str, bool]]:
    """Each part of `text`, and whether it is a rule or a placeholder. A list's piece is never split."""
    if not is_piece:
        yield from ((word, bool(index % 2)) for index, word in enumerate(_MARK.split(text)) if word)
    elif text:
        yield text, text in names or bool(re.fullmatch(f">{NAME}<", text))
