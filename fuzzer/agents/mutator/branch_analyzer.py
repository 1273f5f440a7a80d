"""A copy of the target apart from the workers, for studying hard branches and trying mutators on them."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.agents.mutator.validation import ResolvedBlocker, Validation, validate
from fuzzer.base.errors import UsageError
from fuzzer.base.resources import cache_dir
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.clock import Clock
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.mutators.host import PluginError, PluginHost
from fuzzer.output.frontier_file import Blocker
from fuzzer.output.layout import Setup
from fuzzer.target.command import Target
from fuzzer.target.executor import Executor
from fuzzer.target.native import lib

_SAMPLE, _SAMPLE_S = 400, 2.0
_REACHING = 8


@dataclass(frozen=True)
class BranchSamples:
    """A blocker, with inputs that reach it: the closest, then the smallest."""

    aim: ResolvedBlocker
    inputs: list[bytes]


def own_copy(target: Target) -> Target:
    """The target with an input file of its own, since a worker is rewriting the one that -f names."""
    if not target.input_file:
        return target
    if not target.takes_path:
        raise UsageError(
            "-f: trials need a second copy of the target, which cannot share that file; pass it @@"
        )
    return dataclasses.replace(target, input_file=None, extension=Path(target.input_file).suffix)


class BranchAnalyzer:
    """Use it from one lifelong thread."""

    def __init__(self, setup: Setup, scratch: Path, sandbox: Sandbox) -> None:
        self._setup, self._sandbox = setup, sandbox
        self.executor = Executor(own_copy(setup.target), scratch, setup.max_input, setup.other_builds)
        self._checksums = Checksums(self.executor, random.Random(0))
        # Slow inputs tell it little, and the variants that it runs get four times this.
        self.executor.set_timeout(max(setup.timeout_ms // 4, 1))

    def close(self) -> None:
        self.executor.close()

    def sample(self, queue: Sequence[Path]) -> Iterator[bytes]:
        """Inputs from all over the queue, for as long as is reasonable."""
        deadline = time.monotonic() + _SAMPLE_S
        for path in random.Random(0).sample(queue, min(len(queue), _SAMPLE)):
            with contextlib.suppress(OSError):
                yield path.read_bytes()[: self._setup.max_input]
            if time.monotonic() > deadline:
                return

    def case(self, blocker: Blocker, queue: Sequence[Path]) -> BranchSamples:
        aim = ResolvedBlocker.locate(self.executor, blocker)
        reaching = {data for data in self.sample(queue) if self._only_reaches(aim, data)} - {blocker.input}
        return BranchSamples(
            aim, [blocker.input, *sorted(reaching, key=lambda data: (len(data), data))[: _REACHING - 1]]
        )

    def _only_reaches(self, aim: ResolvedBlocker, data: bytes) -> bool:
        edges = self.executor.edges(data)
        return aim.reached_by(edges) and not aim.taken_by(edges)

    def hot_bytes(self, data: bytes, site: int, runs: int, seconds: float) -> list[int]:
        """With checksums switched off, since any change would otherwise end at one of those."""
        self._checksums.learn(data)
        self._checksums.force(True)
        clock = Clock(self.executor.c, counted=False)
        clock.allow(seconds)
        offsets = self.executor.hot_bytes(data, site, runs)
        clock.allow(None)
        self._checksums.force(False)
        return offsets

    def varying_sites(self, sites: Sequence[int], queue: Sequence[Path]) -> set[int]:
        """Those of `sites` whose operands are not the same in every input that reaches them."""
        executor, first, varying = self.executor, dict[int, object](), set[int]()
        for data in self.sample(queue):
            records = executor.trace(data, 1, [site for site in sites if site not in varying])
            numbers = executor.sites["kind"][records["site"]] < lib.FF_SITE_MEMORY
            for index in np.arange(len(records)).tolist():
                site, _, *operands = records[index].tolist()
                seen = operands if numbers[index] else executor.comparison(index)
                if first.setdefault(site, seen) != seen:
                    varying.add(site)
        return varying

    def try_library(self, library: Path, case: BranchSamples) -> Validation:
        try:
            with PluginHost(library, self._sandbox, Path(cache_dir()), self._setup.max_input) as host:
                return validate(self.executor, host, case.aim, case.inputs)
        except PluginError as error:
            return Validation(failure=str(error))
