"""Choosing the few inputs of a corpus that cover all that it covers."""

import heapq
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.corpus.files import SeedFile
from fuzzer.corpus.showmap import fault_of, run_fast, run_full
from fuzzer.findings.inputs import read_input
from fuzzer.target.elf import NONE
from fuzzer.target.executor import Executor
from fuzzer.target.native import Words, lib

_BUCKETS = 8
_LONGEST_NAME = 240


@dataclass(frozen=True)
class MinimizedCorpus:
    kept: list[SeedFile]
    left_out: list[tuple[SeedFile, str]]  # and why
    edges: int


def choose_cover(sets: Sequence[Words], costs: Sequence[float]) -> list[int]:
    """Indexes of a cheap family of `sets` with the same union, none of which could be left out."""
    holders = np.zeros(max((int(members.max(initial=0)) for members in sets), default=0) + 1, np.int32)
    for members in sets:
        holders[members] += 1
    # What few inputs have will have to be paid for anyway, and what many have tends to come with it.
    worth = 1 / np.maximum(holders, 1)
    queue = [(-worth[members].sum() / costs[index], index) for index, members in enumerate(sets)]
    heapq.heapify(queue)
    chosen = []
    while queue:
        # Worth only falls, so an entry that is still the best once brought up to date is the best.
        index = heapq.heappop(queue)[1]
        gain = worth[sets[index]].sum() / costs[index]
        if gain and queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        elif gain:
            chosen.append(index)
            worth[sets[index]] = 0

    holders[:] = 0
    for index in chosen:
        holders[sets[index]] += 1
    needed = []
    for index in sorted(chosen, key=lambda index: -costs[index]):
        if holders[sets[index]].min() > 1:
            holders[sets[index]] -= 1
        else:
            needed.append(index)
    return sorted(needed)


def minimize_corpus(executor: Executor, files: Sequence[SeedFile], edges_only: bool) -> MinimizedCorpus:
    """`files` come shortest first. Unless `edges_only`, each bucket of an edge's hit count is kept too."""
    # Of inputs that cover the same, only the shortest can be wanted.
    distinct: dict[bytes, SeedFile] = {}
    left_out = []
    covered = np.zeros(lib.FF_MAX_EDGES, bool)
    uncounted = np.zeros(0, bool)
    for file in files:
        data = read_input(file)
        run_fast(executor, data)
        if fault := fault_of(executor):
            left_out.append((file, fault))
            continue
        counted = executor.features()
        if edges_only:
            counted &= ~np.uint32(_BUCKETS - 1)
        # The counters imply the other edges only while every call returns, which exit and longjmp break.
        edges = np.flatnonzero(run_full(executor, data).view(bool)).astype(np.uint32)
        covered[edges] = True
        if len(uncounted) != len(executor.graph.edges):
            uncounted = executor.graph.edges["counter"] == NONE
        # Even numbers for the one kind and odd for the other, so that both can grow.
        distinct.setdefault(np.concatenate([counted * 2, edges[uncounted[edges]] * 2 + 1]).tobytes(), file)
    if not distinct:
        file, fault = left_out[0]
        raise UsageError(f"no input runs to its end: {file.path} {fault}; `fuzzer regress` shows why")
    candidates = list(distinct.values())
    # Each file costs a run as well as its bytes.
    overhead = statistics.median(file.size for file in candidates) + 1
    sets = [np.frombuffer(features, np.uint32) for features in distinct]
    chosen = choose_cover(sets, [file.size + overhead for file in candidates])
    return MinimizedCorpus([candidates[index] for index in chosen], left_out, int(np.count_nonzero(covered)))


def check_destination(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder}: exists and is not an empty folder; name a new one")


def copy_inputs(files: Sequence[SeedFile], folder: Path) -> None:
    """Under their own names, with a number in front where two are the same."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        name, copies = os.path.basename(file.path), 1
        destination = folder / name
        while destination.exists():
            copies += 1
            destination = folder / f"{copies}-{os.fsdecode(os.fsencode(name)[-_LONGEST_NAME:])}"
        write_atomic(destination, read_input(file))
