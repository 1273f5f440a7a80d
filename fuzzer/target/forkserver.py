"""One running copy of the target: starting its fork server, explaining a failed start, and stopping it."""

import os
import re
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.process import has_exited, kill_group, spawn_long_lived
from fuzzer.base.text import Notify
from fuzzer.target import binary
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, LEAVE_SIGNALS, ExitKind, Target
from fuzzer.target.launch import Process
from fuzzer.target.native import ffi, lib, pointer

_GLANCE_MS = 2000
# Stack traces are slow to make. The fresh process that confirms a crash gives them instead.
_WHILE_FUZZING = f"print_stacktrace=0:print_legend=0:{LEAVE_SIGNALS}:handle_abort=0:handle_sigtrap=0"


def _sanitizer_options(target: Target) -> str:
    """LeakSanitizer ignores a block that has no stack, so a target that it checks keeps those."""
    if target.replays_folders:  # a harness's leaks are checked in another process, unless it asks itself
        checks_leaks = binary.built_in_option(target.program, "detect_leaks") == "1"
    else:
        checks_leaks = bool(target.wants_leaks)
    return _WHILE_FUZZING if checks_leaks else f"{_WHILE_FUZZING}:malloc_context_size=0"


def _folder_in_memory() -> Path | None:
    """A folder for the input file: rewriting it on a disk costs more than a small program's run."""
    try:
        return Path(tempfile.mkdtemp(prefix="frontier-fuzzer-", dir="/dev/shm"))
    except OSError:
        return None


def _proc_in_sandbox(pid: int) -> bytes:
    """The sandbox's own /proc, where the target's processes have the numbers that it reports."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split()
    return b"/proc/%s/root/proc" % (children[0] if children else b"0")


class StoppedError(RunError):
    """The stop flag was set while the target was starting."""


class ForkServer:
    """With `glance`, it does not wait for a slow start-up to end, and is good only for asking what it is."""

    def __init__(
        self,
        target: Target,
        scratch: Path,
        max_input: int,
        notify: Notify,
        stop: memoryview | None = None,
        glance: bool = False,
    ) -> None:
        self.target, self._glance = target, glance
        self.start_up_s = 0.0
        self._stamps: dict[str, binary.Stamp | None] = {target.program: binary.stamp(target.program)}
        self.c: Any = ffi.new("struct ff_target *")
        self._notify = notify
        self._in_memory = _folder_in_memory() if target.takes_path and not target.input_file else None
        self._path = target.input_path(self._in_memory or scratch, "input")
        self._process: Process | None = None
        self._fork_early = False
        if len(os.fsencode(self._path)) > 4000:
            raise UsageError(f"{self._path}: the path is too long")
        if not lib.ff_target_open(self.c, os.fsencode(self._path), max_input):
            raise RunError(f"cannot make shared memory: {os.strerror(ffi.errno)}")
        lib.ff_name_input_folder(self.c, os.fsencode(self._in_memory or ""))
        self.c.timeout_ms = DEFAULT_TIMEOUT_MS
        self.c.limit_mb, self.c.start_limit_ms = target.limit_mb, target.start_timeout_ms
        if stop is not None:
            self._stop_flag = np.frombuffer(stop, np.uint8)
            self.c.interrupt = pointer("uint8_t", self._stop_flag)
        try:
            self.start()
            self._avoid_threads()
        except BaseException:
            self.close()
            raise

    @property
    def is_harness(self) -> bool:
        return bool(self.c.style & lib.FF_STYLE_HARNESS)

    @property
    def is_persistent(self) -> bool:
        """Whether one input can leave state for the next."""
        return bool(self.c.style & (lib.FF_STYLE_HARNESS | lib.FF_STYLE_LOOP))

    @property
    def ran_program(self) -> bool:
        """Whether any input has made it start another program."""
        return bool(self.c.ran_program)

    def replaced_files(self) -> list[str]:
        """The program and instrumented libraries that have changed on disk since they were loaded."""
        for path in self.module_paths():
            self._stamps.setdefault(path, binary.stamp(path))
        return [path for path, stamp in self._stamps.items() if binary.stamp(path) != stamp]

    @property
    def has_own_mutator(self) -> bool:
        return bool(self.c.style & lib.FF_STYLE_MUTATOR)

    @property
    def has_own_cross_over(self) -> bool:
        return bool(self.c.style & lib.FF_STYLE_CROSS_OVER)

    @property
    def wrote_input(self) -> bool:
        """Whether the harness has written to any input, which it is given as const."""
        return bool(self.c.wrote_input)

    @property
    def peak_mb(self) -> int:
        return int(self.c.peak_mb)

    @property
    def outgrew_memory(self) -> bool:
        """Whether a runner has been replaced because its memory grew over many inputs."""
        return bool(self.c.outgrew_memory)

    def allow_all_memory(self) -> None:
        """Replace such a runner at the limit, and not at half of it."""
        self.c.may_fill_memory = True

    def modules_without_coverage(self) -> list[str]:
        """The loaded libraries that have SanitizerCoverage's calls, and cannot reach our hooks."""
        try:
            maps = Path(f"/proc/{self.c.server}/maps").read_bytes() if not self.target.is_sandboxed else b""
        except OSError:
            return []
        loaded = {os.fsdecode(path) for path in re.findall(rb" r-xp .*? (/.*)", maps)}
        others = loaded - {*self.module_paths(), os.path.realpath(self.target.program)}
        # A sanitizer's own library has such names too, since it defines them.
        return sorted(
            path
            for path in others
            if binary.holds(path, b"__sanitizer_cov_") and not binary.holds(path, b"__sanitizer_cov_dump")
        )

    def module_paths(self) -> list[str]:
        """A file is there once for each kind of instrumentation that it has."""
        return [os.fsdecode(ffi.string(self.c.modules[index].path)) for index in range(self.c.module_count)]

    def module_sizes(self) -> list[int]:
        """The number of edges in each."""
        return [self.c.modules[index].edges for index in range(self.c.module_count)]

    def start(self) -> None:
        """Start the server, or replace it."""
        self._stop()
        lib.ff_target_reset(self.c, self._fork_early)
        environment = self.target.environment(_sanitizer_options(self.target))
        environment["FUZZER_SHARED_FD"] = str(self.c.descriptor)
        # Bound once in the server, not again in each process that it forks.
        environment.setdefault("LD_BIND_NOW", "1")
        with (
            open(os.devnull if self._path else os.memfd_create("input"), "r+b") as stdin,
            open(os.devnull, "wb") as null,
        ):
            launch = self.target.launch(self._path, environment)
            output = 2 if self.target.show_output else null.fileno()
            streams = (stdin.fileno(), output, output)
            self._process = spawn_long_lived(lambda: Process(*launch, streams, self.c.descriptor))
        self.c.process = self._process.pid
        self._await_server(self._process)
        if self.target.is_sandboxed:
            self.c.proc = _proc_in_sandbox(self._process.pid)
        self.replaced_files()
        if self.c.overflow:
            limits = (
                f"{lib.FF_MAX_EDGES} edges, {lib.FF_MAX_SITES} comparisons or {lib.FF_MAX_MODULES} modules"
            )
            raise UsageError(
                f"{self.target.argv[0]}: over the limit of {limits}; use FUZZER_ALLOWLIST when building"
            )

    def _await_server(self, process: Process) -> None:
        began, limit_ms = time.monotonic(), self.target.start_timeout_ms
        if self._glance and limit_ms > _GLANCE_MS:
            limit_ms -= _GLANCE_MS
            if lib.ff_target_await_server(self.c, _GLANCE_MS) or (self.c.style and not has_exited(process)):
                return
        ready = lib.ff_target_await_server(self.c, limit_ms)
        self.start_up_s = time.monotonic() - began
        if not ready:
            self._stop()
            if self.c.interrupt and self.c.interrupt[0]:
                raise StoppedError(f"{self.target.argv[0]}: stopped while it was starting")
            raise UsageError(f"{self.target.argv[0]}: {self._why_no_server()}")

    def _why_no_server(self) -> str:
        if self.c.protocol not in (0, lib.FF_PROTOCOL):
            return "built by another version of fuzzer-cc; rebuild it"
        run = self.target.run_fresh(b"", 2.0)
        lines = run.stderr.decode(errors="replace").strip().splitlines()
        said = f"; it said: {' | '.join(lines[:3])[:500]}" if lines else ""
        if b"error while loading shared libraries" in run.stderr:
            return f"a shared library is missing, so set LD_LIBRARY_PATH{said}"
        if not self.c.protocol:
            return f"not instrumented; build it with CC=fuzzer-cc CXX=fuzzer-c++{said}"
        if run.ending is ExitKind.CRASHED:
            return f"dies of {signal.strsignal(-run.code)} before it reads any input{said}"
        if run.ending is ExitKind.EXITED:
            return f"exits with code {run.code} before it reads any input{said}"
        return run.socket_advice or f"{self.target.slow_start_advice}{said}"

    def _avoid_threads(self) -> None:
        """Threads do not survive a fork, so fork before whatever starts them."""
        if self.c.threads <= 1:
            return
        self._fork_early = True
        self.start()
        if self.c.threads <= 1:
            self._notify(
                "the target starts threads while it initialises, so each process repeats its start-up"
            )
        else:
            self._notify(
                "a library starts threads before the fork point; they are lost there, and inputs may hang"
            )

    def revive(self) -> None:
        """Start the server again if it was lost."""
        if not self.c.lost:
            return
        if self.c.delivery_errno:
            cause = os.strerror(self.c.delivery_errno)
            raise RunError(f"{self._path or 'standard input'}: cannot write the input: {cause}")
        if replaced := self.replaced_files():
            raise RunError(f"{replaced[0]}: changed while it was running; resume with -i -")
        if self.c.idle_deaths > 1:
            raise UsageError(f"{self.target.argv[0]}: {self._why_no_server()}")
        if self.c.shm_corrupted:
            self._notify("the target overwrote the memory that it shares with us, and was started again")
        else:
            self._notify("the fork server died, and was started again")
        self.start()

    def _stop(self) -> None:
        if self._process:
            lib.ff_target_end_runner(self.c)
            kill_group(self._process)
            self._process = None

    def close(self) -> None:
        self._stop()
        lib.ff_target_close(self.c)
        if self._in_memory:
            shutil.rmtree(self._in_memory, ignore_errors=True)
