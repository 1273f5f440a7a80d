"""A harness built by fuzzer-cc as the target, such as one that `fuzzer harness` wrote.

It exits with 0 whatever the library thinks of an input, so exit codes would tell a model nothing. Its
instrumentation tells instead which inputs it rejects by returning -1, and how many edges they all take.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.findings.build import Build
from fuzzer.grammar.strategies.verdicts import Run, Status
from fuzzer.target.coverage import covered_edges, open_executor
from fuzzer.target.executor import RunStatus


@dataclass(frozen=True)
class Reach:
    edges: int
    total_edges: int


def with_rejections(build: Build, inputs: Sequence[bytes], runs: Sequence[Run]) -> list[Run]:
    with open_executor(build.target, build.timeout_ms) as executor:
        return [
            dataclasses.replace(run, status=Status.REJECTED)
            if run.accepted and executor.replay(data) is RunStatus.COMPLETED and not executor.accepted
            else run
            for data, run in zip(inputs, runs, strict=True)
        ]


def measure_reach(build: Build, inputs: Sequence[bytes]) -> Reach:
    with open_executor(build.target, build.timeout_ms) as executor:
        covered = covered_edges(executor, inputs)
    return Reach(int(np.count_nonzero(covered)), len(covered))
