"""A copy of the target apart from the workers, for studying a stall and trying an agent's answers."""

import contextlib
import dataclasses
import functools
import random
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.output.frontier_file import Blocker
from fuzzer.output.layout import Setup
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import SideSet
from fuzzer.target.command import Target
from fuzzer.target.executor import Executor

_SAMPLE, _SAMPLE_S = 400, 2.0
_REACHING = 8


@dataclass(frozen=True)
class ResolvedBlocker(SideSet):
    """A blocker in the numbering of one running target."""

    blocker: Blocker


@dataclass(frozen=True)
class BranchSamples:
    """A blocker, with inputs that reach it: the closest, then the smallest."""

    resolved: ResolvedBlocker
    inputs: list[bytes]


def own_copy(target: Target) -> Target:
    """The target with an input file of its own, since a worker is rewriting the one that -f names."""
    if not target.input_file:
        return target
    if not target.takes_path:
        raise UsageError(
            "-f: answers are validated on a second copy of the target, which cannot share it; pass it @@"
        )
    return dataclasses.replace(target, input_file=None, extension=Path(target.input_file).suffix)


def sample_of(queue: Sequence[Path], max_input: int) -> Iterator[bytes]:
    """Inputs from all over the queue, for as long as is reasonable."""
    deadline = time.monotonic() + _SAMPLE_S
    for path in random.Random(0).sample(queue, min(len(queue), _SAMPLE)):
        with contextlib.suppress(OSError):
            yield path.read_bytes()[:max_input]
        if time.monotonic() > deadline:
            return


class Analyzer:
    """One thread at a time may use it."""

    def __init__(self, setup: Setup, scratch: Path) -> None:
        self.executor = Executor(
            own_copy(setup.target), scratch, setup.max_input, setup.other_builds, with_lines=True
        )
        self._checksums = Checksums(self.executor, random.Random(0))
        # It runs the full and trace variants, which get four times the timeout that is set.
        self.executor.set_timeout(max(setup.timeout_ms // 4, 1))

    def close(self) -> None:
        self.executor.close()

    @functools.cached_property
    def _start_up_edges(self) -> Bytes:
        return self.executor.start_up_edges()

    def covered(self, numbers: Collection[int]) -> Bytes:
        """The edges with these shared numbers, and those that run before the first input."""
        graph, start_up = self.executor.graph, self._start_up_edges
        listed = np.isin(graph.shared_numbers(np.arange(len(graph.edges))), np.fromiter(numbers, np.int64))
        return np.asarray(listed | (grown(start_up, len(listed)) > 0), np.uint8)

    def locate(self, blocker: Blocker) -> ResolvedBlocker:
        executor = self.executor
        executor.replay(blocker.input)  # it may load a library
        executor.refresh()
        if not (named := executor.graph.sides_named(blocker.id)):
            raise UsageError(
                f"{blocker.id}: the target has no such branch now; resume the campaign after a rebuild"
            )
        sides = [named[copy] for copy in blocker.copies if copy < len(named)] or named
        return ResolvedBlocker(**vars(executor.graph.locate(sides)), blocker=blocker)

    def samples(self, blocker: Blocker, queue: Sequence[Path]) -> BranchSamples:
        resolved, inputs = self.locate(blocker), sample_of(queue, self.executor.max_input)
        reaching = {data for data in inputs if self._only_reaches(resolved, data)} - {blocker.input}
        return BranchSamples(
            resolved, [blocker.input, *sorted(reaching, key=lambda data: (len(data), data))[: _REACHING - 1]]
        )

    def _only_reaches(self, resolved: ResolvedBlocker, data: bytes) -> bool:
        edges = self.executor.edges(data)
        return resolved.reached_by(edges) and not resolved.taken_by(edges)

    def hot_bytes(self, data: bytes, site: int, runs: int, seconds: float) -> list[int]:
        """With checksums bypassed, because any changed byte would otherwise stop at a checksum test."""
        self._checksums.learn(data)
        offsets: list[int] = []
        for bypassed in (True, False):  # the site may be a checksum test itself
            self._checksums.bypass(bypassed)
            self.executor.limit_time(seconds)
            offsets = offsets or self.executor.comparisons.hot_bytes(data, site, runs)
            self.executor.limit_time(None)
        return offsets
