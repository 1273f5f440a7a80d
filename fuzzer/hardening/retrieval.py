"""Ranked search over documents and over a compiler's functions, with SQLite's BM25."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.hardening import c_source

_DOCUMENTS = {".md", ".txt", ".rst", ".texi", ".html", ".htm", ".adoc", ".org", ""}
_SOURCES = {".c", ".cc", ".cpp", ".cxx"}
_HEADERS = {".h", ".hh", ".hpp", ".inc"}
_SKIPPED = {"testsuite", "test", "tests", "unittests"}
_PASSAGE_CHARS = 1500
# A name on a line that starts at the margin, its parameters, and a brace.
_DEFINITION = re.compile(
    r"^(?:[A-Za-z_][\w \t:<>,*&]*?[ \t*&])?"
    r"((?:\w+::)*\w+)\s*\((?:[^(){};]|\([^(){};]*\))*\)\s*(?:const\s*)?\{",
    re.M,
)


@dataclass(frozen=True)
class Passage:
    path: str
    line: int
    text: str
    function: str = ""
    body_offset: int = 0  # Just past the function's opening brace.
    is_static: bool = field(default=False, repr=False)  # Stored hashes of documents are of the repr.


def read_code(path: Path) -> str:
    """Whatever its encoding; ASCII is all that matters here, and source must be written back unchanged."""
    return path.read_bytes().decode("latin-1")


def _files(roots: Iterable[Path], suffixes: set[str], skipped: set[str]) -> Iterator[Path]:
    for root in roots:
        if not root.exists():
            raise UsageError(f"{root}: no such file or folder")
        for path in [root] if root.is_file() else sorted(root.rglob("*")):
            parts = path.relative_to(root).parts
            hidden = any(part.startswith(".") or part in skipped for part in parts)
            # A link could lead out of the folder, and what is read here may be sent to a model.
            inside = path == root or not path.is_symlink()
            if inside and not hidden and path.suffix.lower() in suffixes and path.is_file():
                yield path.absolute()


def documents(folder: Path) -> Iterator[Passage]:
    for path in _files([folder], _DOCUMENTS, set()):
        text = read_text(path, errors="replace")
        if "\0" in text:
            continue
        name = path.name if folder.is_file() else str(path.relative_to(folder.absolute()))
        first, held = 1, ""
        for number, line in enumerate(text.splitlines(), 1):
            held += line + "\n"
            if len(held) > _PASSAGE_CHARS * (2 if line.strip() else 1):
                yield Passage(name, first, held)
                first, held = number + 1, ""
        if held.strip():
            yield Passage(name, first, held)


def functions_of(path: Path, text: str) -> Iterator[Passage]:
    code = c_source.code_only(text)
    line, counted = 1, 0
    for match in _DEFINITION.finditer(code):
        line, counted = line + code.count("\n", counted, match.start()), match.start()
        first_line = (
            code[match.end() :].partition("\n")[0] if code[match.end() : match.end() + 1] != "\n" else ""
        )
        end = match.end() + len(first_line) if "}" in first_line else code.find("\n}", match.end()) + 2
        # A constexpr function can hold no probe, and an upper-case name is a macro's.
        if (
            end > match.end()
            and not match[1].isupper()
            and "constexpr" not in code[match.start() - 30 : match.end()]
        ):
            # In GNU's style the return type and `static` have a line of their own.
            head = re.split(r"[;}]", code[max(0, match.start() - 200) : match.start(1)])[-1]
            is_static = re.search(r"\bstatic\b", head) is not None
            yield Passage(str(path), line, text[match.start() : end], match[1], match.end(), is_static)


def is_header(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _HEADERS


def code_files(roots: Iterable[Path]) -> Iterator[Path]:
    return _files(roots, _SOURCES | _HEADERS, _SKIPPED)


def functions(roots: Iterable[Path]) -> Iterator[Passage]:
    for path in code_files(roots):
        yield from functions_of(path, read_code(path))


class Index:
    def __init__(self, passages: Iterable[Passage]) -> None:
        self.passages: Sequence[Passage] = list(passages)
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("create virtual table t using fts5(name, text, content='', tokenize=porter)")
        rows = ((number, passage.function, passage.text) for number, passage in enumerate(self.passages))
        self._database.executemany("insert into t(rowid, name, text) values (?, ?, ?)", rows)

    def search(self, query: str, limit: int) -> list[Passage]:
        """Best first. A word such as stack_protect is a phrase; a match in a name counts most."""
        terms = " OR ".join(f'"{word}"' for word in dict.fromkeys(re.findall(r"\w+", query)))
        if not terms:
            return []
        statement = "select rowid from t where t match ? order by bm25(t, 8, 1) limit ?"
        ranked = [self.passages[row] for (row,) in self._database.execute(statement, (terms, limit))]
        named = [passage for passage in self.passages if passage.function == query.strip()]
        return list(dict.fromkeys(named + ranked))[:limit]
