"""Source files with their covered lines marked, for the report."""

import itertools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fuzzer.target.coverage import LineCount
from fuzzer.target.sources import Sources

_MOST_SOURCE_BYTES = 16 << 20  # in one page
_LONGEST_LINE = 300


@dataclass(frozen=True, slots=True)
class Run:
    """Neighbouring lines with the same mark."""

    mark: str  # hit, part, miss, or empty where no edge begins
    anchor: str
    text: str


@dataclass(frozen=True)
class Listing:
    name: str
    reached: int
    total: int
    runs: list[Run]
    absent: str  # why there are no runs


def _mark(count: LineCount | None) -> str:
    return "" if not count else "hit" if count.covered == count.total else "part" if count.covered else "miss"


def _runs(content: bytes, counts: Mapping[int, LineCount], anchors: Mapping[int, str]) -> list[Run]:
    lines = enumerate(content.splitlines(), 1)
    return [
        Run(
            mark,
            anchor,
            "\n".join(
                f"{number:6}  {line.decode(errors='replace').expandtabs(4)[:_LONGEST_LINE]}"
                for number, line in run
            ),
        )
        for (mark, anchor), run in itertools.groupby(
            lines, lambda numbered: (_mark(counts.get(numbered[0])), anchors.get(numbered[0], ""))
        )
    ]


def list_sources(
    files: Mapping[str, Mapping[int, LineCount]], sources: Sources, linked: Collection[tuple[str, int]]
) -> tuple[list[Listing], dict[tuple[str, int], str]]:
    """The files, most covered first, and an anchor for each of the `linked` lines that is shown."""
    reached = {name: sum(count.covered > 0 for count in counts.values()) for name, counts in files.items()}
    root = os.path.commonpath([os.path.dirname(name) for name in files if os.path.isabs(name)] or ["/"])
    listings, room = [], _MOST_SOURCE_BYTES
    shown: dict[tuple[str, int], str] = {}
    for index, name in enumerate(sorted(files, key=lambda name: -reached[name])):
        runs, absent = [], ""
        if not reached[name]:
            absent = "never reached"
        elif not (path := sources.find(name)):
            absent = "source not found; give its folder with --source"
        elif path.stat().st_size > room:
            absent = "left out to keep the page small"
        else:
            content = path.read_bytes()
            room -= len(content)
            anchors = {line: f"f{index}-{line}" for file, line in linked if file == name}
            shown |= {(name, line): anchor for line, anchor in anchors.items()}
            runs = _runs(content, files[name], anchors)
        short = os.path.relpath(name, root) if os.path.isabs(name) and root != "/" else name
        listings.append(Listing(short, reached[name], len(files[name]), runs, absent))
    return listings, shown
