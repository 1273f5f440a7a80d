"""What can be known of code that has SanitizerCoverage's instrumentation, and so no control-flow graph.

The runtime gives each edge's address. The file's symbols then give its function, and its debug information
the line. The result has the form of a module from our pass, with no branches, flows or calls.
"""

import re
import zlib

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from fuzzer.base.errors import UsageError
from fuzzer.target import binary
from fuzzer.target.arrays import Words
from fuzzer.target.elf import ROWS, Module, Table
from fuzzer.target.native import lib
from fuzzer.target.symbolizer import Symbolizer

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("start", "<u8"), ("size", "<u8")]
)
_FUNCTION, _UNKNOWN = 2, b"?"
_WORD = re.compile(rb"(?<=\0)[!-~]{2,48}(?=\0)")  # as in pass/graph.h
_MOST_WORDS = 20_000
_INSTRUCTIONS_AN_EDGE = 4
_ALL_VARIANTS = 7
# Kind, bytes and flags, in the order of ff_hook_class.
_HOOK_CLASSES = (
    *((lib.FF_SITE_INTEGER, size, 0) for size in (1, 2, 4, 8)),
    *((lib.FF_SITE_INTEGER, size, lib.FF_SITE_CONSTANT) for size in (1, 2, 4, 8)),
    (lib.FF_SITE_FLOAT, 4, 0),
    (lib.FF_SITE_FLOAT, 8, 0),
    (lib.FF_SITE_MEMORY, 0, 0),
    (lib.FF_SITE_STRING, 0, 0),
)


class _Text:
    """A module's table of text: each entry is its length and its bytes. The empty one comes first."""

    def __init__(self) -> None:
        self._offsets, self._table = {b"": 0}, bytearray(4)

    def add(self, text: bytes) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self._table) // 4
            self._table += len(text).to_bytes(4, "little") + text + bytes(-len(text) % 4)
        return self._offsets[text]

    def words(self) -> Words:
        return np.frombuffer(bytes(self._table), np.uint32)


def _read_sections(path: str, *names: str) -> list[bytes]:
    """One that is missing, as after `strip`, is empty."""
    try:
        with open(path, "rb") as file:
            sections = map(ELFFile(file).get_section_by_name, names)
            return [section.data() if section else b"" for section in sections]
    except (OSError, ELFError) as error:
        raise UsageError(f"{path}: cannot read its symbols ({error})") from None


def _functions(path: str, offsets: Words, text: _Text) -> Table:
    """Each run of edges that lie in one symbol."""
    table, names = _read_sections(path, ".symtab", ".strtab")
    symbols = np.frombuffer(table, _SYMBOL, len(table) // _SYMBOL.itemsize)
    symbols = np.concatenate(
        [np.zeros(1, _SYMBOL), symbols[(symbols["info"] & 15 == _FUNCTION) & (symbols["size"] > 0)]]
    )
    symbols = symbols[np.argsort(symbols["start"], kind="stable")]
    owners = symbols["start"].searchsorted(offsets, "right") - 1
    owners[offsets >= symbols["start"][owners] + symbols["size"][owners]] = 0
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    functions = np.zeros(len(firsts), ROWS["functions"])
    functions["edges"] = np.diff(firsts, append=len(offsets))
    functions["local"] = symbols["info"][owners[firsts]] >> 4 == 0
    own = [names[at : names.find(b"\0", at)] or _UNKNOWN for at in symbols["name"][owners[firsts]].tolist()]
    functions["name"] = [text.add(name) for name in own]
    sizes = functions["edges"].tolist()
    functions["key_low"] = [zlib.crc32(name, size) for name, size in zip(own, sizes, strict=True)]
    return functions


def _lines(path: str, offsets: Words, text: _Text) -> Table:
    """The line on which each edge's block begins, and those of the calls that it was inlined through."""
    symbolizer, rows = Symbolizer(path), []
    for edge, offset in enumerate(offsets.tolist()):
        for one in symbolizer.look_up(offset) if offset else ():
            if one.line:
                function = f"{one.function}:{one.first_line}".encode()
                rows.append((edge, text.add(one.file.encode()), one.line, text.add(function), 0))
    return np.array(rows, ROWS["lines"])


def _words(path: str, text: _Text) -> Table:
    """Short strings, for havoc's tokens. A sanitizer that is linked in would swamp them with its own."""
    has_sanitizer = binary.holds(path, b"SUMMARY: %s: %s")
    found = [] if has_sanitizer else _WORD.findall(_read_sections(path, ".rodata")[0])[:_MOST_WORDS]
    return np.array([(text.add(word),) for word in found], ROWS["words"])


def describe_module(path: str, offsets: Words, site_count: int, with_lines: bool) -> Module:
    """`offsets` say where each edge's code is. The module of hooks has all cmp sites, and no edges."""
    tables, text = {name: np.zeros(0, row) for name, row in ROWS.items()}, _Text()
    if site_count:
        classes = [(kind, size, flags | lib.FF_SITE_HOOKED, 0) for kind, size, flags in _HOOK_CLASSES]
        tables["sites"] = np.array(classes, ROWS["sites"]).repeat(lib.FF_HOOK_SITES)[:site_count]
    if len(offsets):
        tables["edges"] = edges = np.zeros(len(offsets), ROWS["edges"])
        edges["weight"], edges["counter"] = _INSTRUCTIONS_AN_EDGE, np.arange(len(offsets))
        tables["functions"], tables["words"] = _functions(path, offsets, text), _words(path, text)
    if len(offsets) and with_lines:
        tables["lines"] = lines = _lines(path, offsets, text)
        placed, innermost = np.unique(lines["edge"], return_index=True)
        edges["file"][placed], edges["line"][placed] = lines["file"][innermost], lines["line"][innermost]
    return Module(
        tables, text.words(), np.ones(len(tables["functions"]), np.intp), _ALL_VARIANTS, has_graph=False
    )
