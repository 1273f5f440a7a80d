"""`fuzzer tmin`: the smallest input with the same bug or, if there is none, the same coverage."""

import contextlib
import time
from collections.abc import Callable

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify
from fuzzer.findings.bugs import Failure, failure_of
from fuzzer.findings.build import Build
from fuzzer.findings.shrink import shrink
from fuzzer.target.command import ExitKind
from fuzzer.target.coverage import open_executor
from fuzzer.target.executor import Executor, RunStatus

_SLOWER, _LEAST_TIMEOUT_MS = 10, 100
_STACK_OVERFLOW_REPEATS = 5


def _tighten_timeout(executor: Executor, timeout_ms: int) -> None:
    """A candidate that runs far longer than the input just did is not worth waiting for."""
    executor.set_timeout(min(timeout_ms, _LEAST_TIMEOUT_MS + int(_SLOWER * executor.last_run_s * 1000)))


def _in_server(executor: Executor, build: Build, data: bytes) -> Callable[[bytes], bool] | None:
    """A quick test that a candidate ends as `data` does; None if the fork server does not see it fail."""

    def ending(candidate: bytes) -> str | None:
        executor.replay(candidate)
        return failure_of(fault).key if (fault := executor.last_fault) else None

    if not (wanted := ending(data)):
        return None
    _tighten_timeout(executor, build.timeout_ms)
    return lambda candidate: ending(candidate) == wanted


def minimize_crash(build: Build, data: bytes, failure: Failure, seconds: float) -> bytes:
    """Whatever is returned, other than `data`, has failed with the same key in a fresh process."""
    deadline = time.monotonic() + seconds
    # The least input that overflows the stack does so only on some runs, so keep clear of that edge.
    overflows = failure.report.kind == "stack-overflow"

    def same_bug(candidate: bytes) -> bool:
        repeats = _STACK_OVERFLOW_REPEATS if overflows else 1
        return all(build.shows(failure.key, candidate) for _ in range(repeats))

    with contextlib.ExitStack() as stack:
        quick = None
        with contextlib.suppress(UsageError):  # not instrumented: fresh processes do it all
            quick = _in_server(
                stack.enter_context(open_executor(build.target, build.timeout_ms)), build, data
            )
        if not quick:
            return shrink(data, same_bug, deadline, overflows)
        # The stack that the fork server records nearly always tells bugs apart, and costs no new process.
        least = shrink(data, quick, deadline, overflows)
        if least == data or same_bug(least):
            return least
        if failure.ending is ExitKind.HUNG:  # slow enough for the server's limit, but it ends
            return shrink(data, same_bug, deadline)
        return shrink(data, lambda candidate: quick(candidate) and same_bug(candidate), deadline, overflows)


def _minimize_coverage(build: Build, data: bytes, seconds: float) -> bytes:
    """Keeps every edge, and the bucket of its hit count."""
    with open_executor(build.target, build.timeout_ms) as executor:

        def features(candidate: bytes) -> bytes | None:
            completed = executor.replay(candidate) is RunStatus.COMPLETED
            return executor.hit_counts().packed().tobytes() if completed else None

        features(data)  # the first run may also set up what later ones reuse
        wanted = features(data)
        if wanted is None or features(data) != wanted:
            raise UsageError(
                "the input does not crash, and its coverage differs from run to run or it overruns -t; "
                "there is nothing steady to keep"
            )
        _tighten_timeout(executor, build.timeout_ms)
        return shrink(data, lambda candidate: features(candidate) == wanted, time.monotonic() + seconds)


def minimize_input(build: Build, data: bytes, seconds: float, notify: Notify) -> tuple[bytes, Failure | None]:
    """The smallest input found in the time, and the failure that it keeps, if any."""
    failure = next(iter(build.failures(data)), None)
    if not failure:
        notify("the input does not fail, so its coverage is what is kept")
    began = time.monotonic()
    least = (
        minimize_crash(build, data, failure, seconds) if failure else _minimize_coverage(build, data, seconds)
    )
    if time.monotonic() - began >= seconds:
        notify(f"minimising ran out of time after {seconds:g} s, so a smaller input may exist")
    return least, failure
