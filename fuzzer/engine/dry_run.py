"""The dry run: every seed is run once before fuzzing starts."""

import os
from collections import defaultdict
from collections.abc import Iterable

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.messages import NewCoverage, Notice, Origin
from fuzzer.engine.state import FuzzerState
from fuzzer.target.executor import RunStatus

_TIMEOUT_FACTOR, _LEAST_TIMEOUT_MS = 5, 20
_FALLBACK_SEED = b"hello"
_FAILURES = (RunStatus.CRASHED, RunStatus.HUNG, RunStatus.OUT_OF_MEMORY)


def run_seeds(state: FuzzerState, seeds: Iterable[SeedFile]) -> dict[RunStatus, list[str]]:
    """Returns the paths of the seeds that failed, by how they failed."""
    failed = defaultdict(list)
    for file in seeds:
        try:
            data = file.read(state.settings.max_input)
        except OSError as error:
            state.report(Notice(f"skipped {file.path} ({error.strerror})"))
            continue
        origin = Origin(label=f"orig:{os.path.basename(file.path)}")
        if (status := state.try_input(data, origin)[0]) in _FAILURES:
            failed[status].append(file.path)
        else:
            state.report(NewCoverage(data, origin, 0))  # saved even if it adds nothing; a repeat is ignored
    return failed


def report_failures(state: FuzzerState, failed: dict[RunStatus, list[str]], total: int) -> None:
    """Name the seeds that are left out, or refuse to go on if none is left."""
    settings = state.settings
    problems = {
        RunStatus.CRASHED: ("crash the target", ""),
        RunStatus.HUNG: (f"take over {settings.timeout_ms} ms", ", or raise -t"),
        RunStatus.OUT_OF_MEMORY: (f"need over {settings.target.limit_mb} MB", ", or raise -m"),
    }
    for status, paths in sorted(failed.items()):
        problem, remedy = problems[status]
        if sum(map(len, failed.values())) == total:
            command = settings.target.reproduce(paths[0], state.executor.server.is_harness)
            count = "all" if len(paths) == total else f"no seed runs: {len(paths)} of"
            where = settings.inputs or settings.out
            raise UsageError(f"{where}: {count} {total} seeds {problem}; run `{command}` to see why{remedy}")
        state.report(Notice(f"{len(paths)} of {total} seeds {problem} and are left out, such as {paths[0]}"))


def calibrate(state: FuzzerState) -> None:
    """Make sure that there is something to mutate, and fit rounds and the timeout to the seeds."""
    settings = state.settings
    if not state.corpus.entries:
        state.try_input(_FALLBACK_SEED, Origin(label="orig:none"))
    state.calibrate()
    if settings.measure_timeout and not settings.repeatable:
        slowest_ms = max((entry.cost_s for entry in state.corpus.entries), default=0) * 1000
        measured_ms = max(int(slowest_ms * _TIMEOUT_FACTOR), _LEAST_TIMEOUT_MS)
        state.executor.set_timeout(min(measured_ms, settings.timeout_ms))
