"""Reading what the pass stored in one ELF file. instrumentation/pass/graph.h is the writer."""

import os
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from fuzzer.base.errors import UsageError

MAX_SECTION_BYTES = 1 << 30
NONE = 0xFFFFFFFF
_MAGIC, _FORMAT = 0x48505246, 2

Table = NDArray[Any]


def _row(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, "<u4") for name in names])


# The tables of a unit, in order. The seven after `functions` hold each function's rows one after another.
ROWS = {
    "functions": _row(
        "key_low",
        "key_high",
        "name",
        "local",
        "edges",
        "flows",
        "calls",
        "sites",
        "branches",
        "sides",
        "lines",
    ),
    "edges": _row("file", "line", "weight", "counter"),
    "flows": _row("edge", "next"),
    "calls": _row("edge", "name"),
    "sites": _row("kind", "bytes", "flags", "constant"),
    "branches": _row("edge", "site", "file", "line", "column", "function"),
    "sides": _row("branch", "edge", "label", "case_low", "case_high"),
    # The function is written as name:first line, `name` is a callee's or empty, and line 0 marks a return.
    "lines": _row("edge", "file", "line", "function", "name"),
    "words": _row("word"),
    "pointers": _row("name", "signature"),  # functions whose address is taken
}
PER_FUNCTION = ("edges", "flows", "calls", "sites", "branches", "sides", "lines")
TEXT_COLUMNS = frozenset(("name", "file", "constant", "function", "label", "word", "signature"))
# Columns that number another table's rows.
NUMBERS = {"edge": "edges", "next": "edges", "site": "sites", "branch": "branches"}
_DESCRIPTOR = np.dtype(
    [
        ("pointers", "<u8", 4),
        ("key", "<u8"),
        ("counters", "<u4"),
        ("edges", "<u4"),
        ("sites", "<u4"),
        ("first", "<u4"),
    ]
)


@dataclass(frozen=True)
class Module:
    """The functions that were linked in, in the runtime's order, with rows numbered across the module."""

    tables: dict[str, Table]
    text: NDArray[np.uint32]
    unit_of_function: NDArray[np.intp]
    variants: int  # a bit for each variant that every unit has
    has_graph: bool = (
        True  # SanitizerCoverage's code has edges and cmp sites, but no branches, flows or calls
    )


def _split_units(section: bytes) -> tuple[dict[str, Table], NDArray[np.uint32], NDArray[np.intp], int]:
    words = np.frombuffer(section, "<u4", len(section) // 4)
    parts: dict[str, list[Table]] = {name: [np.empty(0, row)] for name, row in ROWS.items()}
    texts, text_size, at, variants = [np.empty(0, np.uint32)], 0, 0, 7
    while at < len(words):
        if not words[at]:  # the linker's padding
            ahead = words[at : at + 4096] != 0
            at += int(ahead.argmax()) or len(ahead)
            continue
        if at + 4 + len(ROWS) > len(words):
            raise ValueError("cut short")
        magic, version, built, *sizes = words[at : at + 4 + len(ROWS)].tolist()
        at += 4 + len(ROWS)
        if (magic, version) != (_MAGIC, _FORMAT) or at + sum(sizes) > len(words):
            raise ValueError("unknown format")
        variants &= built
        for (name, row), size in zip(ROWS.items(), sizes, strict=False):
            table = words[at : at + size].copy().view(row)
            for column in TEXT_COLUMNS.intersection(row.names or ()):
                if (table[column] >= sizes[-1]).any():
                    raise ValueError("text out of range")
                table[column] += text_size
            parts[name].append(table)
            at += size
        texts.append(words[at : at + sizes[-1]])
        at += sizes[-1]
        text_size += sizes[-1]
    units = np.repeat(np.arange(len(parts["functions"])), [len(part) for part in parts["functions"]])
    return (
        {name: np.concatenate(found) for name, found in parts.items()},
        np.concatenate(texts),
        units,
        variants,
    )


def _starts(counts: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(np.cumsum(counts, dtype=np.int64) - counts, np.int64)


def parse_module(descriptor_section: bytes, graph_section: bytes) -> Module:
    """Raises ValueError if the sections do not fit together."""
    descriptors = np.frombuffer(descriptor_section, _DESCRIPTOR)
    stored, text, units, variants = _split_units(graph_section)
    functions = stored["functions"]
    keys = functions["key_high"].astype(np.uint64) << np.uint64(32) | functions["key_low"]
    row_of = dict(zip(keys.tolist(), range(len(keys)), strict=True))
    if not all(key in row_of for key in descriptors["key"].tolist()):
        raise ValueError("a function has no graph")
    order = np.array([row_of[key] for key in descriptors["key"].tolist()], np.intp)
    linked = functions[order]
    if (linked["edges"] != descriptors["edges"]).any() or (linked["sites"] != descriptors["sites"]).any():
        raise ValueError("a function differs from its graph")
    if not linked["edges"].all():
        raise ValueError("a function has no blocks")

    tables = {"functions": linked, "words": stored["words"], "pointers": stored["pointers"]}
    for name in PER_FUNCTION:
        if functions[name].sum(dtype=np.int64) != len(stored[name]):
            raise ValueError("a table has the wrong length")
        counts = linked[name]
        # Many descriptors may name one large function.
        if counts.sum(dtype=np.int64) * ROWS[name].itemsize > MAX_SECTION_BYTES:
            raise ValueError(f"its {name} are over the limit of {MAX_SECTION_BYTES >> 20} MiB")
        owner = np.repeat(np.arange(len(linked)), counts)
        table = stored[name][
            np.arange(len(owner)) + (_starts(functions[name])[order] - _starts(counts))[owner]
        ]
        for column in NUMBERS.keys() & set(table.dtype.names or ()):
            sizes = linked[NUMBERS[column]]
            present = (table[column] != NONE) | (column != "site")
            if (present & (table[column] >= sizes[owner])).any():
                raise ValueError("a number is out of range")
            table[column][present] += _starts(sizes)[owner][present].astype(np.uint32)
        tables[name] = table
    sites = tables["sites"]
    if (sites["kind"] > 5).any() or (
        (sites["kind"] <= 2) & ((sites["bytes"] < 1) | (sites["bytes"] > 8))
    ).any():
        raise ValueError("a comparison is of no known kind")
    if (np.diff(tables["sides"]["branch"].astype(np.int64)) < 0).any():
        raise ValueError("sides are out of order")
    return Module(tables, text, units[order], variants)


def _sections(file: BinaryIO) -> list[tuple[str, int, int]]:
    """Each section's name, offset and size."""
    try:
        return [(part.name, part["sh_offset"], part["sh_size"]) for part in ELFFile(file).iter_sections()]
    except Exception as error:  # on a damaged file pyelftools raises far more kinds than its own
        raise ValueError(f"not a sound ELF file: {error}") from None


def _read_section(file: BinaryIO, sections: list[tuple[str, int, int]], name: str) -> bytes:
    parts = [(offset, size) for found, offset, size in sections if found == name]
    if not parts:
        raise ValueError(f"no section {name}")
    if sum(size for _, size in parts) > MAX_SECTION_BYTES:
        raise ValueError(f"{name} is over the limit of {MAX_SECTION_BYTES >> 20} MiB")
    if max(offset + size for offset, size in parts) > os.fstat(file.fileno()).st_size:
        raise ValueError(f"{name} is cut short")
    return b"".join(os.pread(file.fileno(), size, offset) for offset, size in parts)


def read_module(path: str) -> Module:
    try:
        with open(path, "rb") as file:
            sections = _sections(file)
            found = [_read_section(file, sections, name) for name in ("ff_functions", "ff_graph")]
        return parse_module(*found)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{path}: cannot read its control-flow graph ({error}); rebuild it with fuzzer-cc"
        ) from None
