"""Replaying one input to learn why it fails, and the key that says when two failures are one bug."""

import ctypes
import dataclasses
import enum
import hashlib
import os
import re
import signal
from collections import Counter
from dataclasses import dataclass

from fuzzer.findings import sanitizer
from fuzzer.findings.sanitizer import Frame, Report, Stack
from fuzzer.findings.stacks import stack_printer, symbolise
from fuzzer.target.command import ExitKind, FreshRun, Target

LEAK = "memory-leak"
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

_SYSTEM_MODULE = re.compile(
    r"(?:lib(?:c|m|dl|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|[almt]san|ubsan)|linux-vdso)\.so"
    r"|libclang_rt\.|ld-linux|ld-musl"
)
_SYSTEM_FILE = re.compile(r"/compiler-rt/|/libsanitizer/|/include/c\+\+/|/include/(?:[\w-]+/)?bits/")
_RUNTIME_FUNCTION = re.compile(
    r"_*(?:[almt]san|ubsan|sanitizer|interceptor)(?:_|::)|__ff_|fuzzer::|operator (?:new|delete)"
    r"|__cxa_|__cxxabiv1::|__clang_call_terminate"
)
_ENTRIES = ("LLVMFuzzerTestOneInput", "main")
# What hands a harness its input, in our runtime and in libFuzzer. It allocates the input too.
_DRIVER = re.compile(r"(?:run_one|replay_stream|replay_file)$|fuzzer::Fuzzer::ExecuteCallback")
_LIBC = ctypes.CDLL("libc.so.6")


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
    "|timeout|integer-overflow|shift|misaligned|exited"
)


def _is_runtime(frame: Frame) -> bool:
    return bool(
        _SYSTEM_MODULE.match(os.path.basename(frame.module))
        or _SYSTEM_FILE.search(frame.file)
        or _RUNTIME_FUNCTION.match(frame.function)
        # A sanitizer's stand-ins for libc's functions are in the program itself, under libc's names.
        or (not frame.file and frame.function.isidentifier() and hasattr(_LIBC, frame.function))
    )


def own_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The frames of the program's own code, from the failure down to its entry."""
    kept: list[Frame] = []
    for frame in frames:
        if frame.function in _ENTRIES:
            return (*kept, frame)
        if not frame.file and _DRIVER.match(frame.function):
            break
        if not _is_runtime(frame):
            kept += [frame] if frame.module or frame.file or frame.function else []
        elif not frame.file and not _SYSTEM_MODULE.match(os.path.basename(frame.module)):
            # What a sanitizer's stand-in called, and has no source, is the sanitizer's too.
            kept = [inner for inner in kept if inner.file or inner.module != frame.module]
    return tuple(kept)


def _name(frame: Frame) -> str:
    return frame.function or os.path.basename(frame.place)


@dataclass(frozen=True)
class Failure:
    ending: ExitKind
    report: Report

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The program's own frames. For endless recursion: one for each function in the cycle."""
        frames = own_frames(self.report.frames)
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

    @property
    def functions(self) -> tuple[str, ...]:
        return tuple(map(_name, self.frames[:_KEY_FRAMES]))

    @property
    def key(self) -> str:
        """The kind, the direction of the access, the failing line, and the innermost functions."""
        report = self.report
        parts = [report.kind, self.access, *self.functions]
        if not self.frames:
            parts.append(report.message if report.kind == "assertion-failure" else "")
        elif report.kind != "stack-overflow":
            parts.append(os.path.basename(self.frames[0].place))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]

    @property
    def title(self) -> str:
        access = f" ({self.access})" if self.access else ""
        return self.report.kind + access + (f" in {self.functions[0]}" if self.functions else "")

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
    if run.ending is ExitKind.OUT_OF_MEMORY:
        return Report("", "out-of-memory", "over the memory limit")
    if run.code == -signal.SIGABRT and (told := sanitizer.explain_abort(sanitizer.split_lines(run.stderr))):
        return Report("", *told)
    return Report("", f"signal-{-run.code}", signal.strsignal(-run.code) or "")


def _named(report: Report, cwd: str) -> Report:
    # One look-up for all the stacks, which leaves the rest to the cache.
    symbolise([*report.frames, *(frame for stack in report.related for frame in stack.frames)], cwd)
    related = tuple(Stack(stack.title, symbolise(stack.frames, cwd)) for stack in report.related)
    return dataclasses.replace(report, frames=symbolise(report.frames, cwd), related=related)


def run_for_report(target: Target, data: bytes, timeout_s: float, leaks: bool = False) -> FreshRun:
    # We name frames ourselves, with a cache; but the user's suppressions match on names.
    suppresses = any(
        "suppressions=" in text for name, text in target.inherited().items() if "SAN_OPTIONS" in name
    )
    preload = ":".join(filter(None, (target.preload or os.environ.get("LD_PRELOAD"), stack_printer())))
    all_options = f"{_OPTIONS}:symbolize={int(suppresses)}" + (f":{_LEAK_OPTIONS}" if leaks else "")
    return target.run_fresh(data, timeout_s, all_options, {"LD_PRELOAD": preload})


def _failure(run: FreshRun, cwd: str) -> Failure | None:
    if run.ending is ExitKind.EXITED and not run.code:
        return None
    report = sanitizer.read_report(run.stderr) if run.ending is not ExitKind.HUNG else None
    if run.ending is ExitKind.EXITED:
        # libFuzzer ends with an exit code. Without a stack, the words are only the program's own.
        if not report or not any(frame.module for frame in report.frames):
            return None
        return Failure(ExitKind.CRASHED, _named(report, cwd))
    return Failure(run.ending, _named(report, cwd) if report else _unreported(run))


def failures_in(run: FreshRun, cwd: str) -> list[Failure]:
    """What ended a run from `run_for_report`, if anything did; or each place where it leaked."""
    failure = _failure(run, cwd)
    if not failure or failure.report.kind != LEAK:
        return [failure] if failure else []
    leaks = (report for report in sanitizer.read_reports(run.stderr) if report.kind == LEAK)
    failures = (Failure(ExitKind.CRASHED, _named(report, cwd)) for report in leaks)
    return list({failure.key: failure for failure in failures}.values())


def replay(target: Target, data: bytes, timeout_s: float = 10) -> Failure | None:
    """How a fresh process fails on `data`; None if it does not. Any build will do."""
    return _failure(run_for_report(target, data, timeout_s), target.cwd)
