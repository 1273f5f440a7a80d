"""Coverage of given inputs, outside a campaign: as edges, and by source line."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, Target
from fuzzer.target.executor import Executor, RunStatus

_PROBLEMS = {
    RunStatus.COMPLETED: "is rejected by the harness",
    RunStatus.CRASHED: "crashes",
    RunStatus.HUNG: "hangs",
    RunStatus.OUT_OF_MEMORY: "runs out of memory",
}


@dataclass(frozen=True, slots=True)
class LineCount:
    """The edges that begin, or end in a branch, on one line."""

    covered: int
    total: int


@contextlib.contextmanager
def open_executor(
    target: Target,
    timeout_ms: int = DEFAULT_TIMEOUT_MS,
    other_builds: Mapping[str, str] | None = None,
    with_lines: bool = False,
) -> Iterator[Executor]:
    """An executor that accepts the largest inputs and leaves nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch,
        Executor(target, Path(scratch), other_builds=other_builds, with_lines=with_lines) as executor,
    ):
        executor.set_timeout(timeout_ms)
        yield executor


def problem_with(executor: Executor, data: bytes) -> str:
    """Run `data`, and say why it does not belong in a corpus; empty if it does."""
    status = executor.replay(data)
    return "" if executor.accepted else _PROBLEMS.get(status, "ends the fork server")


def covered_edges(executor: Executor, inputs: Iterable[bytes]) -> Bytes:
    covered = np.zeros(len(executor.graph.edges), np.uint8)
    for edges in map(executor.all_edges, inputs):
        covered = (covered if len(covered) == len(edges) else grown(covered, len(edges))) | edges
    return covered


def count_edges(argv: Sequence[str], inputs: Iterable[bytes]) -> int:
    """How many edges the inputs take between them."""
    with open_executor(Target(tuple(argv))) as executor:
        return int(np.count_nonzero(covered_edges(executor, inputs)))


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
