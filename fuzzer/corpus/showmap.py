"""What inputs cover: counters with their hit counts, edges, and source lines."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.corpus.files import SeedFile
from fuzzer.findings.inputs import read_input
from fuzzer.target.cfg import Graph
from fuzzer.target.executor import Executor, grown
from fuzzer.target.native import Bytes, lib

_FAULTS = {lib.FF_CRASHED: "crashes", lib.FF_HUNG: "hangs", lib.FF_OUT_OF_MEMORY: "runs out of memory"}


@dataclass(frozen=True, slots=True)
class LineCount:
    """The edges that begin, or end in a branch, on one line."""

    covered: int
    total: int


@dataclass(frozen=True)
class CoverageMap:
    edges: int
    total_edges: int
    counters: dict[int, int]  # the highest bucket of each that was hit, from 1 to 8
    lines: dict[str, list[int]]


def run_fast(executor: Executor, data: bytes) -> int:
    """Run one input, outside a campaign, and return its `ff_outcome`."""
    outcome = executor.run(data)
    lib.ff_clear_events(executor.c)
    return outcome


def run_full(executor: Executor, data: bytes) -> Bytes:
    """As `Search.edges`, including any library that this input is the first to load."""
    edges = executor.edges(data)
    return executor.edges(data) if executor.refresh() else edges


def fault_of(executor: Executor) -> str:
    """Why the last run's input does not belong in a corpus; empty if it does."""
    if executor.last_outcome != lib.FF_COMPLETED:
        return _FAULTS.get(executor.last_outcome, "ends the fork server")
    return "is rejected by the harness" if executor.fast.c.rejected else ""


def covered_edges(executor: Executor, inputs: Iterable[bytes]) -> Bytes:
    covered = np.zeros(len(executor.graph.edges), np.uint8)
    for data in inputs:
        edges = run_full(executor, data)
        covered = (covered if len(covered) == len(edges) else grown(covered, len(edges))) | edges
    return covered


def count_lines(graph: Graph, covered: Bytes) -> dict[str, dict[int, LineCount]]:
    """By file and line, both in order."""
    # A branch's line has run if its block has, whatever line the block begins on.
    rows = np.concatenate([graph.edges[["file", "line"]], graph.branches[["file", "line"]]])
    taken = np.concatenate([covered, covered[graph.branches["edge"]]]) != 0
    places, which = np.unique(rows["file"].astype(np.int64) << 32 | rows["line"], return_inverse=True)
    hits, totals = np.bincount(which, taken).astype(int), np.bincount(which)
    name_at = functools.cache(lambda offset: os.path.normpath(graph.text(offset)))
    files: dict[str, dict[int, LineCount]] = {}
    for place, hit, total in zip(places.tolist(), hits.tolist(), totals.tolist(), strict=True):
        offset, line = divmod(place, 1 << 32)
        if line:
            # A header's lines come once from each unit that includes it.
            lines = files.setdefault(name_at(offset), {})
            known = lines.get(line, LineCount(0, 0))
            lines[line] = LineCount(known.covered + hit, known.total + total)
    return {name: dict(sorted(files[name].items())) for name in sorted(files)}


def map_inputs(executor: Executor, files: Sequence[SeedFile], notify: Callable[[str], None]) -> CoverageMap:
    """What `files` cover between them. One that fails counts as far as it got."""
    highest = np.zeros(lib.FF_MAX_EDGES, np.uint8)
    for file in files:
        run_fast(executor, read_input(file))
        if fault := fault_of(executor):
            notify(f"{file.path} {fault}")
        counters, buckets = np.divmod(executor.features(), 8)
        highest[counters] = np.maximum(highest[counters], buckets + 1)
    covered = covered_edges(executor, map(read_input, files))
    lines = {
        name: reached
        for name, counts in count_lines(executor.graph, covered).items()
        if (reached := [line for line, count in counts.items() if count.covered])
    }
    hit = {counter: int(highest[counter]) for counter in np.flatnonzero(highest).tolist()}
    return CoverageMap(int(np.count_nonzero(covered)), len(covered), hit, lines)
