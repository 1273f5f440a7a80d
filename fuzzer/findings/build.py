"""One build of the target, as something to replay inputs on. It need not be instrumented."""

import dataclasses
import os
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.findings.bugs import LEAK, Failure, failure_in_child, failure_of, failures_in, run_for_report
from fuzzer.findings.sanitizer import HARNESS_EXIT, Report
from fuzzer.mutators.batch import pack
from fuzzer.target import binary
from fuzzer.target.binary import UBSAN
from fuzzer.target.command import STOP_AT_UNDEFINED, ExitKind, FreshRun, Target
from fuzzer.target.coverage import open_executor

# A fresh process must also load, initialise, and write a report.
_START_UP_S = 2.0
_LEAK_CHECK_S = 10.0
_SLOW_INPUTS, _USUAL_INPUT_MS = 10, 20  # of many inputs in one process, that many may take the whole limit


class LeakCheckError(RunError):
    """LeakSanitizer itself failed, which is no bug of the target's."""


def short_path(path: Path) -> str:
    """Relative, if it is under the current folder."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(("..", "-")) else relative


@dataclass(frozen=True)
class Build:
    target: Target  # as `Target.alone` gives it
    timeout_ms: int
    harness: bool = False  # it replays the files that are named on its command line
    leaks: bool = False  # look for leaks too
    exits: bool = False  # a harness's exit is a failure, and so is a fault that the program's handler hides
    start_up_s: float = _START_UP_S  # allowed besides the input's own time
    names_frames: bool = False  # the sanitizer prints its report for people, and not for us

    @property
    def can_find_leaks(self) -> bool:
        return self.target.holds(b"__asan_init", b"__lsan_init")

    def run(self, data: bytes) -> FreshRun:
        limit_s = self.timeout_ms / 1000 + self.start_up_s + _LEAK_CHECK_S * self.leaks
        run = run_for_report(self.target, data, limit_s, self.leaks, self.exits, self.names_frames)
        if self.leaks and b"LeakSanitizer has encountered a fatal error" in run.stderr:
            raise LeakCheckError(
                f"{self.target.argv[0]}: LeakSanitizer cannot work here; it needs ptrace, so leave any "
                "debugger or tracer, and give a container --cap-add SYS_PTRACE"
            )
        return run

    def failures_of(self, run: FreshRun) -> list[Failure]:
        failures = failures_in(run, self.target.cwd)
        # A harness that returns leaves 0. This one called _exit from code that is not instrumented.
        if not failures and self.exits and self.harness and run.code > 0:
            return [Failure(ExitKind.EXITED, Report("", HARNESS_EXIT, f"the harness exited with {run.code}"))]
        if not failures and self.exits and (hidden := failure_in_child(run, self.target.cwd)):
            return [hidden]
        return failures

    def failures(self, data: bytes) -> list[Failure]:
        return self.failures_of(self.run(data))

    def shows(self, key: str, data: bytes) -> Failure | None:
        return next((failure for failure in self.failures(data) if failure.key == key), None)

    def run_files(self, paths: Sequence[Path], count: int) -> FreshRun:
        """Have a harness replay `count` inputs in one process."""
        target = self.target.with_inputs([os.path.abspath(path) for path in paths])
        timeout_ms = self.timeout_ms * min(count, _SLOW_INPUTS) + count * _USUAL_INPUT_MS
        return dataclasses.replace(self, target=target, timeout_ms=timeout_ms).run(b"")

    def failures_in_order(self, folder: Path) -> list[Failure]:
        """Run the folder's files in one process, in the order of their names."""
        files = sorted(folder.iterdir())
        if self.harness:
            return self.failures_of(
                self.run_files([folder] if self.target.replays_folders else files, len(files))
            )
        # __AFL_LOOP takes more than one input only from a fuzzer.
        with open_executor(self.target, self.timeout_ms) as executor:
            fault, _ = executor.run_sequence(pack(file.read_bytes() for file in files))
        return [failure_of(fault)] if fault else []

    def with_leaks(self) -> "Build":
        if not self.can_find_leaks:
            raise UsageError(f"{self.target.argv[0]}: cannot see leaks; build it with -fsanitize=address")
        return dataclasses.replace(self, leaks=True)

    def variables(self, failure: Failure | None, ending: ExitKind | None = None) -> dict[str, str]:
        """What must be in the environment, for a user who has none of ours, to fail in the same way."""
        target, variables = self.target, self.target.chosen_options()
        report = failure.report if failure else Report("", "", "")

        def add(name: str, options: str) -> None:
            variables[name] = ":".join(filter(None, (variables.get(name), options)))

        ending = failure.ending if failure else ending
        has_checks = UBSAN in binary.sanitizers([target.program])
        # By default UBSan carries on, and the run would end well or in another bug.
        if report.tool == UBSAN or (not failure and has_checks and ending is ExitKind.CRASHED):
            add("UBSAN_OPTIONS", STOP_AT_UNDEFINED)
        if report.kind == LEAK and target.wants_leaks is False:
            add("ASAN_OPTIONS", "detect_leaks=1")
        if report.after_failed_allocation:
            options = "MSAN_OPTIONS" if report.tool == "MemorySanitizer" else "ASAN_OPTIONS"
            add(options, "allocator_may_return_null=1")
        if ending is ExitKind.OUT_OF_MEMORY:
            variables["FUZZER_ALLOCATION_LIMIT_MB"] = variables["FUZZER_RSS_LIMIT_MB"] = str(target.limit_mb)
        if ending is ExitKind.EXITED:
            variables["FUZZER_REPORT_EXITS"] = "1"
        if target.const_input:
            variables["FUZZER_CONST_INPUT"] = "1"
        return variables

    def reproduce(self, path: Path, failure: Failure | None = None, ending: ExitKind | None = None) -> str:
        """A shell command, for the current folder, that fails in the same way on `path`.

        If that is a folder, its files run in one process.
        """
        target, here = self.target, self.target.cwd == os.getcwd()
        name = short_path(path) if here else os.path.abspath(path)
        if variables := [f"{name}={value}" for name, value in self.variables(failure, ending).items()]:
            target = dataclasses.replace(target, argv=("env", *variables, *target.argv))
        if not path.is_dir():
            command = target.reproduce(name, self.harness)
        elif not self.harness:
            flags = ("-t", str(self.timeout_ms), *(("-f", target.input_file) if target.input_file else ()))
            start = target.argv[: len(target.argv) - len(self.target.argv)]
            command = shlex.join(
                [*start, "fuzzer", "regress", "--in-order", "-i", name, *flags, "--", *self.target.argv]
            )
        else:
            command = dataclasses.replace(target, input_file=None, extension="").reproduce(name)
            if not self.target.replays_folders:
                command = command.replace(shlex.quote(name), f"{shlex.quote(name)}/*")
        return command if here else f"(cd {shlex.quote(target.cwd)} && {command})"


def open_build(target: Target, timeout_ms: int, harness: bool = False) -> Build:
    """Measures the start-up. Refuses a program that cannot start, since every input would seem to pass."""
    target.check()
    # Given no file, a real libFuzzer program would start to fuzz.
    harness = harness or target.replays_folders or target.holds(b"ERROR: libFuzzer: deadly signal")
    target = target.alone(harness)
    with tempfile.TemporaryDirectory(prefix="fuzzer-") as empty:
        probe = target.with_inputs([empty]) if target.replays_folders else target
        run = probe.run_fresh(b"", target.start_timeout_ms / 1000)
    said = run.stderr.decode(errors="replace").strip()
    if run.code == 127 and said:
        raise UsageError(f"{target.argv[0]}: does not start; it said: {said.splitlines()[-1][:500]}")
    if run.ending is ExitKind.HUNG and (target.replays_folders or run.listens_on):
        raise UsageError(f"{target.argv[0]}: {run.socket_advice or target.slow_start_advice}")
    # Any other program had to be given an empty input, and that may be what it hangs on.
    start_up_s = _START_UP_S + 2 * run.seconds * (run.ending is not ExitKind.HUNG)
    return Build(target, timeout_ms, harness, exits=True, start_up_s=start_up_s)
