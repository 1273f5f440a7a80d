"""One build of the target, as something to replay inputs on. It need not be instrumented."""

import dataclasses
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.findings.bugs import Failure, failures_in, run_for_report
from fuzzer.target.command import ExitKind, FreshRun, Target

# A fresh process must also load, initialise, and write a report.
_START_UP_S = 2.0
_LEAK_CHECK_S = 10.0


class LeakCheckError(RunError):
    """LeakSanitizer itself failed, which is no bug of the target's."""


def short_path(path: Path) -> str:
    """Relative, if it is under the current folder."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(("..", "-")) else relative


@dataclass(frozen=True)
class Build:
    target: Target
    timeout_ms: int
    harness: bool = False  # it replays the files that are named on its command line
    leaks: bool = False  # look for leaks too

    @property
    def can_find_leaks(self) -> bool:
        return self.target.holds(b"__asan_init", b"__lsan_init")

    def run(self, data: bytes) -> FreshRun:
        limit_s = self.timeout_ms / 1000 + _START_UP_S + _LEAK_CHECK_S * self.leaks
        run = run_for_report(self.target, data, limit_s, self.leaks)
        if self.leaks and b"LeakSanitizer has encountered a fatal error" in run.stderr:
            raise LeakCheckError(
                f"{self.target.argv[0]}: LeakSanitizer cannot work here; it needs ptrace, so leave any "
                "debugger or tracer, and give a container --cap-add SYS_PTRACE"
            )
        return run

    def failures(self, data: bytes) -> list[Failure]:
        return failures_in(self.run(data), self.target.cwd)

    def shows(self, key: str, data: bytes) -> Failure | None:
        return next((failure for failure in self.failures(data) if failure.key == key), None)

    def with_leaks(self) -> "Build":
        if not self.can_find_leaks:
            raise UsageError(f"{self.target.argv[0]}: cannot see leaks; build it with -fsanitize=address")
        return dataclasses.replace(self, leaks=True)

    def reproduce(self, path: Path, failure: Failure | None = None, ending: ExitKind | None = None) -> str:
        """A shell command, for the current folder, that fails in the same way on the file `path`."""
        target, variables = self.target, []
        if failure and failure.report.tool == "UndefinedBehaviorSanitizer":
            variables.append("UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1")
        if (failure.ending if failure else ending) is ExitKind.OUT_OF_MEMORY:
            variables.append(f"FUZZER_ALLOCATION_LIMIT_MB={target.limit_mb}")
        if variables:
            target = dataclasses.replace(target, argv=("env", *variables, *target.argv))
        if target.cwd == os.getcwd():
            return target.reproduce(short_path(path), self.harness)
        return f"(cd {shlex.quote(target.cwd)} && {target.reproduce(os.path.abspath(path), self.harness)})"


def open_build(target: Target, timeout_ms: int, harness: bool = False) -> Build:
    """Refuses a program that cannot start, since every input would seem to pass."""
    target.check()
    # Given no file, a real libFuzzer program would start to fuzz.
    if not target.takes_path and not target.input_file and target.holds(b"ERROR: libFuzzer: deadly signal"):
        target = dataclasses.replace(target, argv=(*target.argv, "@@"))
    run = target.run_fresh(b"", _START_UP_S)
    if run.code == 127 and (said := run.stderr.decode(errors="replace").strip()):
        raise UsageError(f"{target.argv[0]}: does not start; it said: {said.splitlines()[-1][:500]}")
    return Build(target, timeout_ms, harness)
