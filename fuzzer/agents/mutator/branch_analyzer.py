"""A copy of the target apart from the workers, for studying hard branches and trying mutators on them."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.mutator.validation import ResolvedBlocker, Validation, validate
from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.mutators.host import PluginError, PluginHost
from fuzzer.output.frontier_file import Blocker
from fuzzer.output.layout import Setup
from fuzzer.target.command import Target
from fuzzer.target.executor import Executor

_SAMPLE, _SAMPLE_S = 400, 2.0
_REACHING = 8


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
            "-f: mutators are validated on a second copy of the target, which cannot share it; pass it @@"
        )
    return dataclasses.replace(target, input_file=None, extension=Path(target.input_file).suffix)


class BranchAnalyzer:
    """One thread at a time may use it."""

    def __init__(self, setup: Setup, scratch: Path, sandbox: Sandbox) -> None:
        self._setup, self._sandbox = setup, sandbox
        self.executor = Executor(own_copy(setup.target), scratch, setup.max_input, setup.other_builds)
        self._checksums = Checksums(self.executor, random.Random(0))
        # It runs the full and trace variants, which get four times the timeout that is set.
        self.executor.set_timeout(max(setup.timeout_ms // 4, 1))

    def close(self) -> None:
        self.executor.close()

    def _from_queue(self, queue: Sequence[Path]) -> Iterator[bytes]:
        """Inputs from all over the queue, for as long as is reasonable."""
        deadline = time.monotonic() + _SAMPLE_S
        for path in random.Random(0).sample(queue, min(len(queue), _SAMPLE)):
            with contextlib.suppress(OSError):
                yield path.read_bytes()[: self._setup.max_input]
            if time.monotonic() > deadline:
                return

    def samples(self, blocker: Blocker, queue: Sequence[Path]) -> BranchSamples:
        resolved = ResolvedBlocker.locate(self.executor, blocker)
        reaching = {data for data in self._from_queue(queue) if self._only_reaches(resolved, data)} - {
            blocker.input
        }
        return BranchSamples(
            resolved, [blocker.input, *sorted(reaching, key=lambda data: (len(data), data))[: _REACHING - 1]]
        )

    def _only_reaches(self, resolved: ResolvedBlocker, data: bytes) -> bool:
        edges = self.executor.edges(data)
        return resolved.reached_by(edges) and not resolved.taken_by(edges)

    def hot_bytes(self, data: bytes, site: int, runs: int, seconds: float) -> list[int]:
        """With checksums bypassed, because any changed byte would otherwise stop at a checksum test."""
        self._checksums.learn(data)
        self._checksums.bypass(True)
        self.executor.limit_time(seconds)
        offsets = self.executor.comparisons.hot_bytes(data, site, runs)
        self.executor.limit_time(None)
        self._checksums.bypass(False)
        return offsets

    def varying_sites(self, sites: Sequence[int], queue: Sequence[Path]) -> set[int]:
        return self.executor.comparisons.varying_sites(self._from_queue(queue), sites)

    def try_library(self, library: Path, samples: BranchSamples) -> Validation:
        try:
            with PluginHost(library, self._sandbox, self._setup.max_input) as host:
                return validate(self.executor, host, samples.resolved, samples.inputs)
        except PluginError as error:
            return Validation(failure=str(error))
