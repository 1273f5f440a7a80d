"""Replaying one input to learn why it fails, and the key that says when two failures are one bug."""

import dataclasses
import enum
import functools
import hashlib
import itertools
import os
import re
import signal
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fuzzer.compiler.toolchain import symbolizer
from fuzzer.findings import sanitizer
from fuzzer.findings.frames import count_helpers, is_named_like_helper, own_frames
from fuzzer.findings.sanitizer import HARNESS_EXIT, Frame, Report, Stack
from fuzzer.findings.stacks import stack_printer, symbolise
from fuzzer.target import binary
from fuzzer.target.command import LEAVE_SIGNALS, NESTED_FAULT, ExitKind, FreshRun, Target
from fuzzer.target.events import EventKind, Fault

LEAK = "memory-leak"
_ENDINGS = {
    EventKind.CRASH: ExitKind.CRASHED,
    EventKind.HANG: ExitKind.HUNG,
    EventKind.OUT_OF_MEMORY: ExitKind.OUT_OF_MEMORY,
    EventKind.EXIT: ExitKind.EXITED,
}
_KEY_FRAMES = 3
_RECURS = 3
# These override the user's, so that every report comes to us, in one form and with a stack.
_OPTIONS = (
    "log_path=stderr:color=never:print_summary=1:print_stacktrace=1:report_error_type=1:handle_abort=1:"
    'handle_sigill=1:handle_sigtrap=1:verify_asan_link_order=0:strip_path_prefix="":'
    'stack_trace_format="    #%n %p  (%m+%o)"'
)
# Without frame pointers, the fast unwinder ends an allocation's stack after one frame.
_LEAK_OPTIONS = "detect_leaks=1:malloc_context_size=30:fast_unwind_on_malloc=0"


class Severity(enum.Enum):
    """A guess from the kind of failure, worst first. It does not say whether a bug can be exploited."""

    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


_CORRUPTS = re.compile(
    "use-after|double-free|bad-free|stack-smashing|heap-corruption|^buffer-overflow|negative-size"
)
_ONLY_STOPS = re.compile(
    "null|abort|assertion|exception|stack-overflow|arithmetic|divide|trap|illegal|leak|out-of-memory|hang"
    "|timeout|integer-overflow|shift|misaligned|exit|panic|input-overwritten"
)
_DELIBERATE = re.compile(
    "abort|panic|assertion|uncaught|trap|illegal|deadly-signal|target-exited|harness-exit"
)
_BAD_ACCESS = re.compile(
    "^(?:null-dereference|segmentation-fault|bus-error|unknown-crash|wild-|negative-size|container-overflow)"
    "|-buffer-(?:over|under)flow|use-after-|-param-overlap"
)


def _name(frame: Frame) -> str:
    return frame.function or os.path.basename(frame.place)


@dataclass(frozen=True)
class Failure:
    ending: ExitKind  # EXITED for a harness's exit, or a fault that the program's own handler hid
    report: Report

    @functools.cached_property
    def frames(self) -> tuple[Frame, ...]:
        """The program's own frames. For endless recursion: one for each function in the cycle."""
        frames = own_frames(self.report.frames)
        if (place := sanitizer.panic_place(self.report)) and not (frames and frames[0].line):
            # Built without debug information, as Rust's release builds are.
            return (dataclasses.replace(place, function=frames[0].function if frames else ""), *frames[1:])
        if self.report.kind == "data-race" and self.report.related:
            # Which of the two accesses comes second, and is reported first, is chance.
            both = (frames, own_frames(self.report.related[0].frames))
            return min(filter(None, both), key=lambda stack: stack[0].place, default=())
        if self.report.kind != "stack-overflow":
            return frames
        # Where the stack runs out is chance, so only what recurs tells one such bug from another.
        counts = Counter(map(_name, frames))
        cycle = {_name(frame): frame for frame in frames if counts[_name(frame)] >= _RECURS}
        return tuple(cycle[name] for name in sorted(cycle)) or frames

    @property
    def access(self) -> str:
        return "" if self.report.kind == "data-race" else self.report.access

    @functools.cached_property
    def helpers(self) -> int:
        """How many of the innermost `frames` are helpers. The line that calls them tells bugs apart."""
        kind = self.report.kind
        return 0 if kind == "stack-overflow" else count_helpers(self.frames, bool(_DELIBERATE.match(kind)))

    @property
    def culprit(self) -> Frame | None:
        """Where to look first: the innermost frame that is not a logger's or an allocator's by its name."""
        deliberate, helpers = bool(_DELIBERATE.match(self.report.kind)), self.frames[: self.helpers]
        named = [n + 1 for n, frame in enumerate(helpers) if is_named_like_helper(frame, deliberate)]
        return self.frames[max(named, default=0)] if self.frames else None

    @property
    def functions(self) -> tuple[str, ...]:
        return tuple(map(_name, self.frames[: self.helpers + _KEY_FRAMES]))

    @functools.cached_property
    def _where(self) -> tuple[str, ...]:
        """The innermost functions, and the failing line. Past a helper, the line that calls it too."""
        if not self.frames:
            return (self.report.message if self.report.kind == "assertion-failure" else "",)
        lines = () if self.report.kind == "stack-overflow" else self.frames[: self.helpers + 1]
        return (*self.functions, *(os.path.basename(frame.place) for frame in lines))

    @property
    def key(self) -> str:
        """A bug's ID: a hash of the kind, the direction of the access, and where it happened."""
        return hashlib.sha256(ascii([self.report.kind, self.access, *self._where]).encode()).hexdigest()[:12]

    @property
    def site(self) -> tuple[str, ...]:
        """The key less what depends on the address: one wild index may land on a null page, or anywhere."""
        return ("bad-access" if _BAD_ACCESS.search(self.report.kind) else self.report.kind, *self._where)

    @property
    def sure_access(self) -> str:
        """Before a wild write AddressSanitizer reads its shadow memory, and it is that read which faults."""
        in_shadow = self.report.tool == "AddressSanitizer" and self.report.kind == "segmentation-fault"
        return "" if in_shadow else self.access

    def is_same_bug(self, other: "Failure") -> bool:
        return self.site == other.site and len({self.sure_access, other.sure_access} - {""}) < 2

    @property
    def title(self) -> str:
        access = f" ({self.access})" if self.access else ""
        return self.report.kind + access + (f" in {_name(self.culprit)}" if self.culprit else "")

    @property
    def place(self) -> str:
        return self.culprit.place if self.culprit else ""

    @property
    def severity(self) -> Severity:
        if _ONLY_STOPS.search(self.report.kind):
            return Severity.LOW
        if _CORRUPTS.search(self.report.kind) or self.access == "write":
            return Severity.HIGH
        return Severity.MEDIUM


def _unreported(run: FreshRun) -> Report:
    if run.ending is ExitKind.HUNG:
        return Report("", "hang", "still running at the time limit")
    if run.ending is ExitKind.EXITED:
        return Report("", HARNESS_EXIT, "the harness exited")
    if run.ending is ExitKind.OUT_OF_MEMORY:
        return Report("", "out-of-memory", "over the memory limit")
    if run.code == -signal.SIGABRT and (told := sanitizer.explain_abort(sanitizer.split_lines(run.stderr))):
        return Report("", *told)
    if not run.code:  # a crash with no signal
        return Report("", "wild-write", "it wrote into the memory that it shares with the fuzzer")
    return Report("", f"signal-{-run.code}", signal.strsignal(-run.code) or "")


def _named(report: Report, cwd: str) -> Report:
    related = tuple(Stack(stack.title, symbolise(stack.frames, cwd)) for stack in report.related)
    return dataclasses.replace(report, frames=symbolise(report.frames, cwd), related=related)


def run_for_report(
    target: Target,
    data: bytes,
    timeout_s: float,
    leaks: bool = False,
    exits: bool = False,
    named: bool = False,
) -> FreshRun:
    preload = ":".join(filter(None, (target.preload or os.environ.get("LD_PRELOAD"), stack_printer())))
    variables = {"LD_PRELOAD": preload, "FUZZER_REPORT_EXITS": str(int(exits))}
    options = f"{_OPTIONS}:{_LEAK_OPTIONS}" if leaks else _OPTIONS
    if named and (program := symbolizer()):
        options += ":stack_trace_format=DEFAULT:symbolize=1"
        # With DEBUGINFOD_URLS the symbolizer would send the build's id to a server.
        variables |= {f"{tool}_SYMBOLIZER_PATH": program for tool in ("ASAN", "MSAN", "UBSAN", "LSAN")}
        variables["DEBUGINFOD_URLS"] = ""
    run = target.run_fresh(data, timeout_s, options, variables)
    is_silent = run.code == -signal.SIGABRT and not sanitizer.read_report(run.stderr)
    if is_silent and binary.sanitizers(
        [target.program]
    ):  # the program has closed or moved its standard error
        with tempfile.TemporaryDirectory(prefix="fuzzer-") as folder:
            options += f':log_path="{folder}/log"'
            run = target.writing_to(folder).run_fresh(data, timeout_s, options, variables)
            files = (
                path for path in sorted(Path(folder).iterdir()) if path.is_file() and not path.is_symlink()
            )
            logs = b"".join(path.read_bytes() for path in files)
        return dataclasses.replace(run, stderr=run.stderr + logs)
    if NESTED_FAULT not in run.stderr:
        return run
    with_our_stack = target.run_fresh(data, timeout_s, f"{options}:{LEAVE_SIGNALS}", variables)
    return with_our_stack if with_our_stack.ending is ExitKind.CRASHED else run


def _failure(run: FreshRun, cwd: str) -> Failure | None:
    report = sanitizer.read_report(run.stderr) if run.ending is not ExitKind.HUNG else None
    if report and b"Sanitizer failed to allocate" in run.stderr:
        report = dataclasses.replace(report, after_failed_allocation=True)
    is_exit = report is not None and (report.caught or report.kind == HARNESS_EXIT)
    if run.ending is ExitKind.EXITED:
        # libFuzzer ends with an exit code. Without a stack, the words are only the program's own.
        if not report or not (is_exit or (run.code and any(frame.module for frame in report.frames))):
            return None
        return Failure(ExitKind.EXITED if is_exit else ExitKind.CRASHED, _named(report, cwd))
    return Failure(run.ending, _named(report, cwd) if report else _unreported(run))


def failures_in(run: FreshRun, cwd: str) -> list[Failure]:
    """What ended a run from `run_for_report`, if anything did; or each place where it leaked."""
    failure = _failure(run, cwd)
    if not failure or failure.report.kind != LEAK:
        return [failure] if failure else []
    leaks = (report for report in sanitizer.read_reports(run.stderr) if report.kind == LEAK)
    failures = (Failure(ExitKind.CRASHED, _named(report, cwd)) for report in leaks)
    return list({failure.key: failure for failure in failures}.values())


def failure_in_child(run: FreshRun, cwd: str) -> Failure | None:
    """For a run that ended well: a fatal report with a stack can only be from a process that it started."""
    report = sanitizer.read_report(run.stderr) if run.ending is ExitKind.EXITED else None
    if not report or report.kind == LEAK or not any(frame.module for frame in report.frames):
        return None
    return Failure(ExitKind.EXITED, _named(report, cwd))


def failure_of(fault: Fault) -> Failure:
    """A failure under the fuzzer. It has the stack, but not all that a sanitizer's report says."""
    ending = _ENDINGS[EventKind(fault.kind)]
    if not fault.name:
        return Failure(ending, _unreported(FreshRun(ending, -os.WTERMSIG(fault.status), b"")))
    kind = HARNESS_EXIT if fault.name == "exit" else sanitizer.kind_of(fault.name)
    frames = symbolise((Frame(module=module, offset=offset) for module, offset in fault.frames), "/")
    return Failure(ending, Report("", kind, fault.name, frames, access="write" * fault.writes))


def signature(fault: Fault) -> str:
    """Equal for two faults only if triage would take them for one bug. It needs no fresh process."""
    failure = failure_of(fault)
    parts: tuple[object, ...] = (int(fault.kind), failure.report.kind, failure.access, *failure.functions)
    if not fault.name:
        parts += (fault.status if fault.kind in (EventKind.CRASH, EventKind.EXIT) else 0,)
    elif failure.report.kind != "stack-overflow":
        # Frames in libraries that are not instrumented have no names here, only offsets.
        foreign = itertools.takewhile(lambda frame: not frame[0], fault.frames)
        parts += (*foreign, *(frame.place for frame in failure.frames[: failure.helpers + _KEY_FRAMES]))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def replay(target: Target, data: bytes, timeout_s: float = 10) -> Failure | None:
    """How a fresh process fails on `data`; None if it does not. Any build will do."""
    return _failure(run_for_report(target, data, timeout_s), target.cwd)
