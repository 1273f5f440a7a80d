"""`fuzzer cmin`: choosing few inputs of a corpus that have all of its features."""

import hashlib
import heapq
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.corpus.files import SeedFile
from fuzzer.target.arrays import Words
from fuzzer.target.coverage import covered_edges, problem_with
from fuzzer.target.executor import Executor
from fuzzer.target.features import Features, Seen
from fuzzer.target.observers import Observer

_LONGEST_NAME = 240


@dataclass(frozen=True)
class MinimizedCorpus:
    kept: list[SeedFile]
    left_out: list[tuple[SeedFile, str]]  # and why
    edges: int  # that the kept inputs add
    features: int


def choose_cover(sets: Sequence[Words], costs: Sequence[float]) -> list[int]:
    """Indexes of a cheap family of `sets` with the same union, none of which could be left out."""
    holders = np.zeros(max((int(members.max(initial=0)) for members in sets), default=0) + 1, np.int32)
    for members in sets:
        holders[members] += 1
    # Greedy set cover. Rare members weigh most: they must be bought anyway, and common ones come with them.
    worth = 1 / np.maximum(holders, 1)
    queue = [(-worth[members].sum() / costs[index], index) for index, members in enumerate(sets)]
    heapq.heapify(queue)
    chosen = []
    while queue:
        # Gains only fall, so a set that still leads after its own gain is updated is the best one.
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


def _members(observed: Sequence[Features], seen: Seen) -> Words:
    """An input's features as numbers that differ between domains. Of distances, only the smallest count."""
    parts = []
    for number, features in enumerate(observed):
        if features.domain.minimized:
            least = [seen.least[features.domain][key] for key in features.keys.tolist()]
            best = features.values == np.array(least, features.values.dtype)
            features = Features.present(features.domain, features.keys[best])
        parts.append(features.packed() * len(observed) + number)
    return np.concatenate(parts)


def minimize_corpus(
    executor: Executor,
    files: Sequence[SeedFile],
    observers: Sequence[Observer],
    base: Sequence[SeedFile] = (),
    judge: Callable[[Executor, bytes], str] = problem_with,
) -> MinimizedCorpus:
    """Keep every feature that `observers` see and the inputs of `base` lack. `files` come shortest first.

    `judge` runs an input, and says why it must be left out.
    """
    # Of inputs with the same features, only the first and shortest can be wanted.
    distinct: dict[bytes, tuple[SeedFile, list[Features]]] = {}
    left_out, seen = [], Seen()
    for file in (*base, *files):
        data = file.read()
        if problem := judge(executor, data):
            left_out.append((file, problem))
            continue
        observed, total = [observe(executor, data) for observe in observers], hashlib.blake2b()
        for features in observed:
            seen.add(features)
            total.update(b"%d:" % len(features) + features.keys.tobytes() + features.values.tobytes())
        distinct.setdefault(total.digest(), (file, observed))
    members, in_base = {file: _members(observed, seen) for file, observed in distinct.values()}, set(base)
    known = {file: members.pop(file) for file in list(members) if file in in_base}
    old = np.unique(np.concatenate([np.zeros(0, np.uint32), *known.values()]))
    candidates = list(members)
    # Each file costs a run as well as its bytes.
    overhead = statistics.median([file.size for file in candidates] or [0]) + 1
    sets = [own[~np.isin(own, old)] if known else own for own in members.values()]
    chosen = choose_cover(sets, [file.size + overhead for file in candidates])
    kept = [candidates[index] for index in chosen]
    before, after = (
        int(np.count_nonzero(covered_edges(executor, (file.read() for file in some))))
        for some in (known, [*known, *kept])
    )
    added = np.unique(np.concatenate([old[:0], *(sets[index] for index in chosen)]))
    return MinimizedCorpus(kept, left_out, after - before, len(added))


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
        write_atomic(destination, file.read())
