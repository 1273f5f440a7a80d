"""Coverage of given inputs, outside a campaign."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fuzzer.target.command import Target
from fuzzer.target.executor import Executor, grown
from fuzzer.target.native import lib


@contextlib.contextmanager
def open_executor(target: Target, other_builds: dict[str, str] | None = None) -> Iterator[Executor]:
    """A running target that accepts the largest inputs and leaves nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch,
        Executor(target, Path(scratch), lib.FF_MAX_INPUT, other_builds) as executor,
    ):
        yield executor


def count_edges(argv: Sequence[str], inputs: Iterable[bytes]) -> int:
    """How many edges the inputs take between them."""
    with open_executor(Target(tuple(argv))) as executor:
        covered = np.zeros(0, np.uint8)
        for data in inputs:
            edges = executor.edges(data)
            if executor.refresh():
                edges = executor.edges(data)
            covered = grown(covered, len(edges)) | edges
        return int(np.count_nonzero(covered))
