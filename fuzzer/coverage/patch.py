"""The lines that a user wants reached: read from a diff or from FILE:LINE, and found in a target's graph."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.coverage.wanted import Reach, WantedLine
from fuzzer.target.cfg import Graph
from fuzzer.target.sources import Sources, shared_ending

_MOST_DIFF_BYTES, _MOST_LINES = 16 << 20, 50_000
_SOURCE_NAME = re.compile(
    r".*\.(c|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|inc|inl|ipp|tcc|def|y|l|re|rl|rs)", re.IGNORECASE
)
_NEIGHBOURS = (0, 1, -1, 2, -2)
# These add nothing to the --- and +++ lines, and the parser takes them only with the prefixes a/ and b/.
_GIT_HEADER = re.compile(
    r"^(diff --git|new file mode|deleted file mode|Binary files|GIT binary) .*\n", re.MULTILINE
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class FoundLine:
    wanted: WantedLine
    edges: tuple[int, ...]  # its own or, if the optimiser left it none, those of a line close by
    rows: tuple[int, ...]  # the same in `Graph.lines`
    problem: Reach | None


def parse_place(text: str) -> WantedLine:
    file, _, line = text.rpartition(":")
    if not file or not line.isdecimal() or not 0 < int(line) < 2**32:
        raise UsageError(f"--reach {text}: write FILE:LINE, as in src/parser.c:120")
    return WantedLine(os.path.normpath(file), int(line))


def _unquoted(name: str) -> str:
    """Git writes a name with unusual characters as a C string."""
    if not name.startswith('"'):
        return name
    return os.fsdecode(name.strip('"').encode().decode("unicode_escape").encode("latin-1"))


def read_diff(path: Path) -> list[WantedLine]:
    """The lines that it adds to source files and, where it only removes, the lines around the gap."""
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    if path.is_file() and path.stat().st_size > _MOST_DIFF_BYTES:
        raise UsageError(f"{path}: over the limit of 16 MiB for a diff")
    # A diff holds its files' bytes, in whatever encodings they have.
    text = _COLOUR.sub("", read_text(path, errors="replace")).replace("\r\n", "\n")
    try:
        files = PatchSet(_GIT_HEADER.sub("", text))
    except UnidiffParseError as error:
        raise UsageError(f"{path}: not a whole unified diff ({str(error).strip()[:200]})") from None
    if text.strip() and not files and "diff --git " not in text:
        raise UsageError(f"{path}: not a unified diff; make it with `git diff` or `diff -u`")
    wanted: dict[WantedLine, None] = {}
    for file in files:
        name = os.path.normpath(re.sub(r"^[abciwo]/", "", _unquoted(file.target_file.rstrip())))
        for hunk in file if _SOURCE_NAME.fullmatch(name) else ():
            for before, line, after in zip([None, *hunk], hunk, [*hunk[1:], None], strict=False):
                at_gap = any(other and other.is_removed for other in (before, after)) and not hunk.added
                if line.is_added or (line.is_context and at_gap):
                    wanted[WantedLine(name, line.target_line_no or 0, line.value)] = None
            if not hunk.target_length and hunk.target_start:  # it has no context, as with -U0
                wanted |= dict.fromkeys(WantedLine(name, hunk.target_start + step) for step in (0, 1))
    if len(wanted) > _MOST_LINES:
        raise UsageError(
            f"{path}: changes over {_MOST_LINES:,} lines; fuzz without --diff, or give a part of it"
        )
    return list(wanted)


def _letters(text: str) -> str:
    """What survives any encoding and any change of white space."""
    return re.sub(r"[^!-~]", "", text)


class LineFinder:
    def __init__(self, graph: Graph, sources: Sources) -> None:
        self._graph, self._sources = graph, sources
        self._offsets: dict[str, list[int]] = defaultdict(list)  # each unit has its own copy of a file's name
        for offset in np.unique(graph.lines["file"]).tolist():
            self._offsets[os.path.normpath(graph.text(offset))].append(offset)

    def _agrees(self, recorded: str, lines: Sequence[WantedLine]) -> bool | None:
        """Whether the source holds what the diff says. None if that cannot be told."""
        quoted = {one.line: _letters(one.text) for one in lines if one.text and _letters(one.text)}
        if not quoted or not (path := self._sources.find(recorded)):
            return None
        source = read_text(path, errors="replace").split("\n")
        return all(n <= len(source) and _letters(source[n - 1]) == text for n, text in quoted.items())

    def _files_for(self, name: str, lines: Sequence[WantedLine]) -> tuple[list[str], bool]:
        """The recorded files that `name` stands for, and whether one by that name differs from the diff."""
        found, differs = [], False
        for recorded in self._offsets:
            if shared := shared_ending(Path(recorded), Path(name)):
                whole = shared == len(Path(name).parts) or os.path.abspath(name) == recorded
                agrees = self._agrees(recorded, lines)
                differs |= agrees is False and shared >= len(Path(name).parts) - 1 and (whole or shared > 1)
                found += [(shared, recorded)] * (whole if agrees is None else agrees)
        return [recorded for shared, recorded in found if shared == max(found)[0]], differs

    def find(self, wanted: Sequence[WantedLine]) -> Iterator[FoundLine]:
        by_file = defaultdict(list)
        for one in wanted:
            by_file[one.file].append(one)
        for name, lines in by_file.items():
            files, differs = self._files_for(name, lines)
            offsets = [offset for recorded in files for offset in self._offsets[recorded]]
            table, rows = self._graph.lines, defaultdict(list)
            for row in np.flatnonzero(np.isin(table["file"], offsets)).tolist():
                rows[int(table["line"][row])].append(row)
            is_graphless = self._graph.is_graphless[table["edge"][np.isin(table["file"], offsets)]].any()
            absent = Reach.NO_GRAPH if is_graphless else Reach.NO_CODE
            for one in lines:
                nearest = next((one.line + step for step in _NEIGHBOURS if one.line + step in rows), 0)
                problem = None if nearest == one.line else absent
                if not files:
                    problem = Reach.DIFFERS if differs else Reach.NOT_BUILT
                own = rows.get(nearest, [])
                yield FoundLine(one, tuple(np.unique(table["edge"][own]).tolist()), tuple(own), problem)
