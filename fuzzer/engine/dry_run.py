"""The dry run: every seed is run once before fuzzing starts."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.feedback.timeouts import SLOW_STAGE, TIMEOUT_FACTOR, Late
from fuzzer.engine.messages import NewCoverage, Notice, Origin
from fuzzer.engine.state import FuzzerState
from fuzzer.target.command import ExitKind
from fuzzer.target.executor import RunStatus

_LEAST_TIMEOUT_MS = 20
_FALLBACK_SEED = b"hello"
_LOOK_S = 1.0
_SLOW_FIRST_CALL_S = 0.005
_FAILURES = {
    RunStatus.CRASHED: ExitKind.CRASHED,
    RunStatus.HUNG: ExitKind.HUNG,
    RunStatus.OUT_OF_MEMORY: ExitKind.OUT_OF_MEMORY,
}


def _measures_timeout(state: FuzzerState) -> bool:
    return state.settings.measure_timeout and not state.settings.repeatable


def _refuse_server(state: FuzzerState, hanging: bytes) -> None:
    target = state.settings.target.alone(state.executor.server.is_harness)
    if advice := target.run_fresh(hanging, _LOOK_S + state.executor.server.start_up_s).socket_advice:
        raise UsageError(f"{target.argv[0]}: {advice}")


def run_seeds(state: FuzzerState, seeds: Iterable[SeedFile]) -> dict[RunStatus, list[str]]:
    """Returns the paths of the seeds that failed, by how they failed."""
    failed, evaluator = defaultdict(list), state.evaluator
    for file in seeds:
        try:
            data = file.read(state.settings.max_input)
        except OSError as error:
            state.report(Notice(f"skipped {file.path} ({error.strerror})"))
            continue
        origin = Origin(label=f"orig:{os.path.basename(file.path)}")
        if f",op:{SLOW_STAGE}" in origin.label and _measures_timeout(state):
            # An earlier run's slow input must not set this run's working limit.
            evaluator.timeouts.novel.append(Late(data, origin))
            state.report(NewCoverage(data, origin, 0))
        elif (status := state.try_input(data, origin)[0]) in _FAILURES:
            failed[status].append(file.path)
            if status is RunStatus.CRASHED:
                evaluator.objectives.confirm_input(data, origin)
        else:
            state.report(NewCoverage(data, origin, 0))  # saved even if it adds nothing; a repeat is ignored
            evaluator.sanitizer_builds.check(data, origin)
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
            if status is RunStatus.HUNG:
                _refuse_server(state, Path(paths[0]).read_bytes())
            command = state.evaluator.objectives.build.reproduce(Path(paths[0]), ending=_FAILURES[status])
            count = "all" if len(paths) == total else f"no seed runs: {len(paths)} of"
            where = settings.inputs or settings.out
            raise UsageError(f"{where}: {count} {total} seeds {problem}; run `{command}` to see why{remedy}")
        state.report(Notice(f"{len(paths)} of {total} seeds {problem} and are left out, such as {paths[0]}"))


def _first_call_s(state: FuzzerState, data: bytes) -> float:
    """How much longer an input takes as the first of its process."""
    executor = state.executor
    with executor.dropping_events():
        executor.restart_runner()
        executor.run(data)
        first_s = executor.last_run_s
        executor.run(data)
    return first_s - executor.last_run_s


def _warm_up(state: FuzzerState) -> float:
    """Spare a harness its slow first call after each crash. Returns what that call still costs."""
    executor, entries = state.executor, state.corpus.entries
    if not entries or not executor.server.is_persistent or state.settings.repeatable:
        return 0
    data = max(entries[:8], key=lambda entry: entry.cost_s).data
    # Twice, since the machine may have been busy.
    if (
        _first_call_s(state, data) < _SLOW_FIRST_CALL_S
        or (cost_s := _first_call_s(state, data)) < _SLOW_FIRST_CALL_S
    ):
        return 0
    if executor.server.is_harness:
        executor.warm_up(data)
    return cost_s if executor.warm_up_input is None else 0


def _set_aside_initialisation(state: FuzzerState) -> None:
    """What runs only for a process's first input is not blocked, though no later input can reach it."""
    executor = state.executor
    for entry in state.corpus.entries[:8] if executor.server.is_persistent else ():
        with executor.dropping_events():
            executor.restart_runner()
            state.frontier.set_aside(executor.edges(entry.data))
    executor.restart_runner()


def recall_closest(state: FuzzerState, inputs: Iterable[bytes]) -> None:
    """Give the frontier the closest inputs of an earlier run."""
    for data in inputs:
        if state.executor.must_stop:
            return
        data = data[: state.executor.max_input]
        if state.try_input(data, Origin("resumed"))[0] is RunStatus.COMPLETED:
            state.executor.comparisons.note_distances(data)
            state.evaluator.evaluate(Origin("resumed"))


def calibrate(state: FuzzerState) -> None:
    """Make sure that there is something to mutate, and fit rounds and the timeout to the seeds."""
    settings = state.settings
    fallback = b"" if state.custom_mutator_only else _FALLBACK_SEED
    if not state.corpus.entries and state.try_input(fallback, Origin(label="orig:none"))[0] is RunStatus.HUNG:
        _refuse_server(state, fallback)
    # Only now is it certain, since an input may have loaded an instrumented library.
    if not len(state.executor.graph.edges):
        raise UsageError(
            f"{settings.target.argv[0]}: has no instrumented code, so nothing would guide the search; "
            "compile with fuzzer-cc, and check that FUZZER_ALLOWLIST and FUZZER_DENYLIST leave something"
        )
    _set_aside_initialisation(state)
    state.calibrate()
    first_call_s = _warm_up(state)
    if _measures_timeout(state):
        slowest_ms = max((entry.cost_s for entry in state.corpus.entries), default=0) * 1000
        slowest_ms = max(slowest_ms, 1000 * first_call_s / 2)
        measured_ms = max(int(slowest_ms * TIMEOUT_FACTOR), _LEAST_TIMEOUT_MS)
        state.evaluator.timeouts.set_working_limit(measured_ms)
