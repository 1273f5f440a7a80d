"""The program under test: its command line, its environment, and running it once in a fresh process."""

import contextlib
import dataclasses
import enum
import mmap
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.environment import without_keys
from fuzzer.base.errors import UsageError
from fuzzer.base.process import Child, has_exited, kill_group, watch

DEFAULT_TIMEOUT_MS = 1000
_KEPT_OUTPUT_BYTES = 256 << 10
_OUT_OF_MEMORY_SIGNS = (b": out-of-memory", b": allocation-size-too-big", b": out of memory: allocator")

# The user's own options come after the first of each pair, and so override it; nothing overrides the second.
_ABORT = "abort_on_error=1:disable_coredump=1"
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": ("detect_leaks=0:detect_odr_violation=0:allocator_may_return_null=1", _ABORT),
    "MSAN_OPTIONS": ("allocator_may_return_null=1", _ABORT),
    "UBSAN_OPTIONS": ("halt_on_error=1:print_stacktrace=1", _ABORT),
    "TSAN_OPTIONS": ("halt_on_error=1", _ABORT),
    "LSAN_OPTIONS": ("", _ABORT),
}


class ExitKind(enum.Enum):
    EXITED = "exited"
    CRASHED = "crash"
    HUNG = "hang"
    OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class FreshRun:
    ending: ExitKind
    code: int  # the exit code, or minus the signal
    stderr: bytes  # its end, if it was long


@dataclass(frozen=True)
class Target:
    argv: tuple[str, ...]
    limit_mb: int = 2048  # 0 is no limit
    input_file: str | None = None  # the fixed path that it reads
    extension: str = ""
    preload: str | None = None
    show_output: bool = False
    cwd: str = field(default_factory=os.getcwd)

    def check(self) -> None:
        if not self.argv:
            raise UsageError("no target: put its command after `--`, as in -- ./target @@")
        name = self.argv[0]
        path = Path(self.cwd, name)
        if shutil.which(path if os.sep in name else name):
            return
        if path.is_dir():
            raise UsageError(f"{name}: the target is a folder, not a program")
        if not path.exists():
            raise UsageError(f"{name}: the target does not exist")
        if os.sep not in name:
            raise UsageError(f"{name}: the target is not on PATH; for the one in this folder, write ./{name}")
        raise UsageError(f"{name}: the target is not executable; run chmod +x on it")

    @property
    def takes_path(self) -> bool:
        return any("@@" in word for word in self.argv[1:])

    def with_program(self, program: str) -> "Target":
        """The same command for another build."""
        return dataclasses.replace(self, argv=(program, *self.argv[1:]))

    def holds(self, *marks: bytes) -> bool:
        """Whether the program's file contains any of `marks`."""
        name = self.argv[0]
        program = shutil.which(os.path.join(self.cwd, name) if os.sep in name else name) or name
        try:
            with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
                return content[:4] == b"\x7fELF" and any(content.find(mark) >= 0 for mark in marks)
        except (OSError, ValueError):
            return False

    def alone(self, harness: bool, program: str | None = None) -> "Target":
        """The command without a fuzzer, perhaps for another build. A harness then needs its input named."""
        path = ("@@",) if harness and not self.takes_path else ()
        return dataclasses.replace(self, argv=(program or self.argv[0], *self.argv[1:], *path))

    def input_path(self, folder: Path, stem: str) -> str:
        """Where inputs go for it to read; empty for standard input."""
        if self.input_file:
            return os.path.join(self.cwd, self.input_file)
        suffix = f".{self.extension.lstrip('.')}" if self.extension else ""
        return os.path.abspath(folder / (stem + suffix)) if self.takes_path else ""

    def command(self, path: str) -> list[str]:
        return [self.argv[0], *(word.replace("@@", path) for word in self.argv[1:])]

    def reproduce(self, path: str, harness: bool = False) -> str:
        """A shell command that runs it on the file `path`."""
        quoted = shlex.quote(path)
        prefix = f"LD_PRELOAD={shlex.quote(self.preload)} " if self.preload else ""
        suffix = f".{self.extension.lstrip('.')}" if self.extension and self.takes_path else ""
        if self.input_file or not path.endswith(suffix):
            copy = self.input_file or f"./reproduce{suffix}"
            return f"cp {quoted} {shlex.quote(copy)} && {prefix}{shlex.join(self.command(copy))}"
        command = prefix + shlex.join(self.command(path))
        return command if self.takes_path else f"{command} {quoted}" if harness else f"{command} < {quoted}"

    def inherited(self) -> dict[str, str]:
        """The user's environment, less model keys."""
        return without_keys(os.environ)

    def environment(self, sanitizer_options: str = "") -> dict[str, str]:
        """`sanitizer_options` override the user's for every sanitizer."""
        environment = self.inherited()
        for name, (defaults, required) in _SANITIZER_OPTIONS.items():
            parts = (defaults, environment.get(name, ""), required, sanitizer_options)
            environment[name] = ":".join(part for part in parts if part)
        environment["FUZZER_ALLOCATION_LIMIT_MB"] = str(self.limit_mb)
        environment.setdefault("LIBC_FATAL_STDERR_", "1")
        if self.preload:
            environment["LD_PRELOAD"] = self.preload
        return environment

    def run_fresh(
        self,
        data: bytes,
        timeout_s: float,
        sanitizer_options: str = "symbolize=0",
        variables: Mapping[str, str] | None = None,
        scratch: Path | None = None,
    ) -> FreshRun:
        """Run it once, as a user would, with no fuzzer attached. The input file is made under `scratch`."""
        from fuzzer.target.launch import Process  # loads the C core, which many commands do not need

        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".fresh-", dir=scratch)))
            path = self.input_path(folder, "input")
            with contextlib.suppress(OSError):  # the target may have left it read-only
                os.chmod(path, os.stat(path).st_mode | 0o600)
            Path(path or folder / "input").write_bytes(data)
            environment = self.environment(sanitizer_options) | dict(variables or {})
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with (
                open(writing, "wb"),
                open(os.devnull if path else folder / "input", "rb") as stdin,
                open(os.devnull, "wb") as null,
            ):
                streams = (stdin.fileno(), null.fileno(), writing)
                process = Process(self.command(path), self.cwd, environment, streams)
            stack.callback(kill_group, process)
            ending, stderr = self._watch(process, reading, time.monotonic() + timeout_s)
        if ending is ExitKind.EXITED and process.wait() < 0:
            too_large = any(sign in stderr for sign in _OUT_OF_MEMORY_SIGNS)
            ending = ExitKind.OUT_OF_MEMORY if too_large else ExitKind.CRASHED
        return FreshRun(ending, process.wait(), stderr)

    def _watch(self, process: Child, pipe: int, deadline: float) -> tuple[ExitKind, bytes]:
        import psutil

        stderr = b""
        for [chunk] in watch(process, [pipe], 0.01):
            stderr = (stderr + chunk)[-_KEPT_OUTPUT_BYTES:]
            if time.monotonic() > deadline:
                return ExitKind.EXITED if has_exited(process) else ExitKind.HUNG, stderr
            memory = psutil.Process(process.pid).memory_info()
            if self.limit_mb and memory.rss - memory.shared > self.limit_mb << 20:
                return ExitKind.OUT_OF_MEMORY, stderr
        return ExitKind.EXITED, stderr
