"""The program under test: its command line, its environment, and running it once in a fresh process."""

import contextlib
import dataclasses
import enum
import os
import re
import shlex
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.environment import without_keys
from fuzzer.base.errors import UsageError
from fuzzer.base.process import Child, has_exited, kill_group, watch
from fuzzer.target import binary

DEFAULT_TIMEOUT_MS = 1000
_KEPT_OUTPUT_BYTES = 256 << 10
_LONGEST_LAP_S = 0.25  # a longer wait between two looks at a process means that we were stopped, or asleep
_TAKES_REPLAY_FLAG = b"it takes inputs as -replay="  # in instrumentation/runtime/replay.c
_HAS_OUR_MAIN = b"frontier-fuzzer: main"  # in instrumentation/runtime/harness_main.c
_OWN_ARGUMENTS_FOLLOW = "-ignore_remaining_args=1"
# A sanitizer's handler faults on some stacks, as after a wild jump. It says this, and exits with no signal.
NESTED_FAULT = b"Sanitizer: nested bug in the same thread"
LEAVE_SIGNALS = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:handle_sigill=0"
_OUT_OF_MEMORY_SIGNS = (b": out-of-memory", b": allocation-size-too-big", b": out of memory: allocator")
_REFUSED_ALLOCATION = re.compile(rb"out-of-memory \(one allocation of (\d{1,20}) bytes\)")
_IMPOSSIBLE_BYTES = 1 << 40  # as in instrumentation/runtime/faults.c
_MEMORY_ERROR = re.compile(rb"ERROR: AddressSanitizer: (?!ABRT)")

# The user's own options come after the first of each pair, and so override it; nothing overrides the second.
_ABORT = "abort_on_error=1:disable_coredump=1"
# Unsigned wrap-around is defined. OSS-Fuzz's flags check it all the same, and let the program go on.
STOP_AT_UNDEFINED = "halt_on_error=1:print_stacktrace=1:silence_unsigned_overflow=1"
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": ("", f"halt_on_error=1:{_ABORT}"),
    "MSAN_OPTIONS": ("", _ABORT),
    "UBSAN_OPTIONS": (STOP_AT_UNDEFINED, _ABORT),
    "TSAN_OPTIONS": ("halt_on_error=1", _ABORT),
    "LSAN_OPTIONS": ("", _ABORT),
}
# These also give way to what the program has compiled in, which the environment would override.
_SOFT_DEFAULTS = {
    "ASAN_OPTIONS": {"detect_leaks": 0, "detect_odr_violation": 0, "allocator_may_return_null": 1},
    "MSAN_OPTIONS": {"allocator_may_return_null": 1},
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
    seconds: float = 0.0
    listens_on: str = ""  # for a hang: the address of a socket on which it waits

    @property
    def socket_advice(self) -> str:
        return self.listens_on and (
            f"waits for a client on {self.listens_on}, but inputs come as a file or on standard input; "
            "write a harness that calls its parser (see `fuzzer harness`)"
        )


def _listening_address(pid: int) -> str:
    import psutil

    with contextlib.suppress(psutil.Error):
        for process in (leader := psutil.Process(pid), *leader.children(recursive=True)):
            for end in process.net_connections("all") if process.status() == psutil.STATUS_SLEEPING else ():
                is_server = end.status == psutil.CONN_LISTEN or end.type == socket.SOCK_DGRAM
                if end.laddr and not end.raddr and (is_server or end.family == socket.AF_UNIX):
                    return end.laddr if isinstance(end.laddr, str) else f"port {end.laddr.port}"
    return ""


def _private_bytes(pid: int, with_children: bool) -> int:
    import psutil

    leader, total = psutil.Process(pid), 0
    for process in (leader, *(leader.children(recursive=True) if with_children else ())):
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def users_sanitizer_options() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in _SANITIZER_OPTIONS if os.environ.get(name))


@dataclass(frozen=True)
class Written:
    """What is known of a target whose harness or arguments a model wrote."""

    folder: str  # holds what the model wrote, and the reviews of its crashes
    visible: tuple[str, ...] = ()  # the files that it needs in the sandbox
    sandbox: bool = True
    writable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    argv: tuple[str, ...]
    limit_mb: int = 2048  # 0 is no limit
    input_file: str | None = None  # the fixed path that it reads
    extension: str = ""
    preload: str | None = None
    show_output: bool = False
    cwd: str = field(default_factory=os.getcwd)
    start_timeout_ms: int = 20_000
    # ASAN_OPTIONS and its like, as the user had them. They are stored, since a bug may show only under them.
    sanitizer_options: tuple[tuple[str, str], ...] = ()
    written: Written | None = None
    allocation_limit_mb: int | None = None  # for one allocation, if that differs from `limit_mb`
    const_input: bool = False  # a harness that writes to its input aborts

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

    @property
    def program(self) -> str:
        """The path of the file that is started."""
        name = self.argv[0]
        return os.path.normpath(
            os.path.join(self.cwd, name if os.sep in name else shutil.which(name) or name)
        )

    def holds(self, *marks: bytes) -> bool:
        return binary.holds(self.program, *marks)

    @property
    def is_instrumented(self) -> bool:
        """Whether fuzzer-cc linked the program itself, whose ELF note then says so."""
        return self.holds(b"FFuzzer\0")

    @property
    def replays_folders(self) -> bool:
        """Whether it is a harness that replays a folder's files in the order of their names."""
        return self.holds(_TAKES_REPLAY_FLAG)

    @property
    def slow_start_advice(self) -> str:
        return f"did not reach its first input in {self.start_timeout_ms / 1000:g} s; raise --start-timeout"

    def alone(self, harness: bool) -> "Target":
        """The command without a fuzzer. A harness needs its input named, apart from its own arguments."""
        argv = list(self.argv)
        if not harness or argv[-1] == "-replay=@@":
            return self
        # With libFuzzer's flags it would start a campaign, and a `main` of its own may pass on nothing.
        if self.replays_folders and (set(argv[1:]) - {"@@"} or not self.holds(_HAS_OUR_MAIN)):
            argv.append("-replay=@@")
        elif _OWN_ARGUMENTS_FOLLOW in argv:
            if "@@" not in argv[: (at := argv.index(_OWN_ARGUMENTS_FOLLOW))]:
                argv.insert(at, "@@")
        elif "@@" not in argv:
            argv.append("@@")
        return dataclasses.replace(self, argv=tuple(argv))

    def with_inputs(self, paths: Sequence[str]) -> "Target":
        """A harness's command from `alone`, changed to replay these paths in one process."""
        argv = (word.replace("@@", path) for word in self.argv for path in (paths if "@@" in word else [""]))
        written = self.written and dataclasses.replace(self.written, visible=(*self.written.visible, *paths))
        return dataclasses.replace(self, argv=tuple(argv), input_file=None, written=written)

    def writing_to(self, folder: str) -> "Target":
        """With leave to write there, if it runs in the sandbox."""
        written = self.written and dataclasses.replace(self.written, writable=(folder,))
        return dataclasses.replace(self, written=written)

    def input_path(self, folder: Path, stem: str) -> str:
        """Where inputs go for it to read; empty for standard input."""
        if self.input_file:
            return os.path.join(self.cwd, self.input_file)
        suffix = f".{self.extension.lstrip('.')}" if self.extension else ""
        return os.path.abspath(folder / (stem + suffix)) if self.takes_path else ""

    def command(self, path: str) -> list[str]:
        return [self.argv[0], *(word.replace("@@", path) for word in self.argv[1:])]

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.written and self.written.sandbox)

    def launch(self, path: str, environment: dict[str, str]) -> tuple[list[str], str, dict[str, str]]:
        """The arguments, folder and environment with which to start it on the input file `path`."""
        if not self.written:
            return self.command(path), self.cwd, environment
        from fuzzer.base.sandbox import Sandbox

        argv, inputs = [self.program, *self.command(path)[1:]], [os.path.dirname(path)] if path else []
        preloaded = re.split("[: ]", environment.get("LD_PRELOAD", ""))
        visible = filter(os.path.exists, (*self.written.visible, *preloaded))
        inputs += self.written.writable
        command = Sandbox(self.written.sandbox).command(argv, visible, inputs, "/tmp", environment, None)
        return command, "/", {}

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
        """The user's environment, less model keys. A model's code gets only what it needs to run."""
        if self.written:
            return {
                name: os.environ[name]
                for name in (*_SANITIZER_OPTIONS, "LD_LIBRARY_PATH") & os.environ.keys()
            }
        return without_keys(os.environ)

    def chosen_options(self) -> dict[str, str]:
        """The user's ASAN_OPTIONS and its like: those that were stored, and then those that are set now."""
        stored, now = dict(self.sanitizer_options), self.inherited()
        values = {
            name: dict.fromkeys(filter(None, (stored.get(name), now.get(name))))
            for name in _SANITIZER_OPTIONS
        }
        return {name: ":".join(texts) for name, texts in values.items() if texts}

    def sanitizer_option(self, name: str) -> str | None:
        """The value that the user gave it, or else the program."""
        chosen = binary.option_in(":".join(self.chosen_options().values()), name)
        return chosen or binary.built_in_option(self.program, name)

    @property
    def wants_leaks(self) -> bool | None:
        """What `detect_leaks` is set to, if the user or the program has set it, or has no other sanitizer."""
        value = self.sanitizer_option("detect_leaks")
        if value is None and "LeakSanitizer" in binary.sanitizers([self.program]):
            return True
        return None if value is None else value in ("1", "true", "yes")

    def environment(self, sanitizer_options: str = "") -> dict[str, str]:
        """`sanitizer_options` override the user's for every sanitizer."""
        environment, users = self.inherited(), self.chosen_options()
        # Symbolizing is slow, so we do it ourselves, with a cache. But suppressions match on names.
        suppresses = self.sanitizer_option("suppressions") or binary.has_suppressions(self.program)
        symbolize = f"symbolize={int(bool(suppresses))}"
        for name, (defaults, required) in _SANITIZER_OPTIONS.items():
            soft = (
                f"{option}={value}"
                for option, value in _SOFT_DEFAULTS.get(name, {}).items()
                if binary.built_in_option(self.program, option) is None
            )
            parts = (*soft, defaults, users.get(name), required, symbolize, sanitizer_options)
            environment[name] = ":".join(part for part in parts if part)
        largest_mb = self.limit_mb if self.allocation_limit_mb is None else self.allocation_limit_mb
        environment |= {"FUZZER_ALLOCATION_LIMIT_MB": str(largest_mb), "FUZZER_ABORT_ON_PANIC": "1"}
        if self.const_input:
            environment["FUZZER_CONST_INPUT"] = "1"
        environment.setdefault("LIBC_FATAL_STDERR_", "1")
        if self.preload:
            environment["LD_PRELOAD"] = self.preload
        return environment

    def run_fresh(
        self,
        data: bytes,
        timeout_s: float,
        sanitizer_options: str = "",
        variables: Mapping[str, str] | None = None,
        scratch: Path | None = None,
    ) -> FreshRun:
        """Run it as a user would, with no fuzzer attached. The input file is made under `scratch`.

        An allocation that no machine could serve is out of memory, unless the program faults once it fails.
        """
        environment = self.environment(sanitizer_options) | dict(variables or {})
        run = self._run(data, timeout_s, environment, scratch)
        refused = run.ending is ExitKind.OUT_OF_MEMORY and _REFUSED_ALLOCATION.search(run.stderr)
        if not refused or int(refused[1]) <= _IMPOSSIBLE_BYTES:
            return run
        failed = self._run(data, timeout_s, environment | {"FUZZER_ALLOCATION_LIMIT_MB": "0"}, scratch)
        faults = failed.code != -signal.SIGABRT or _MEMORY_ERROR.search(failed.stderr)
        return failed if failed.ending is ExitKind.CRASHED and faults else run

    def _run(
        self, data: bytes, timeout_s: float, environment: dict[str, str], scratch: Path | None
    ) -> FreshRun:
        from fuzzer.target.launch import Process  # loads the C core, which many commands do not need

        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".fresh-", dir=scratch)))
            path = self.input_path(folder, "input")
            with contextlib.suppress(OSError):  # the target may have left it read-only
                os.chmod(path, os.stat(path).st_mode | 0o600)
            Path(path or folder / "input").write_bytes(data)
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with (
                open(writing, "wb"),
                open(os.devnull if path else folder / "input", "rb") as stdin,
                open(os.devnull, "wb") as null,
            ):
                streams = (stdin.fileno(), null.fileno(), writing)
                process = Process(*self.launch(path, environment), streams)
            stack.callback(kill_group, process)
            ending, stderr, seconds = self._watch(process, reading, timeout_s)
            listens_on = _listening_address(process.pid) if ending is ExitKind.HUNG else ""
        code = process.wait()
        if (
            self.is_sandboxed and 128 < code <= 128 + signal.SIGSYS
        ):  # the sandbox reports a signal as a shell does
            code = 128 - code
        if ending is ExitKind.EXITED and code > 0 and NESTED_FAULT in stderr:
            return FreshRun(ExitKind.CRASHED, -signal.SIGSEGV, stderr, seconds)
        if ending is ExitKind.EXITED and code < 0:
            too_large = any(sign in stderr for sign in _OUT_OF_MEMORY_SIGNS)
            ending = ExitKind.OUT_OF_MEMORY if too_large else ExitKind.CRASHED
        return FreshRun(ending, code, stderr, seconds, listens_on)

    def _watch(self, process: Child, pipe: int, timeout_s: float) -> tuple[ExitKind, bytes, float]:
        stderr, seconds, looked_at = b"", 0.0, time.monotonic()
        for [chunk] in watch(process, [pipe], 0.01):
            stderr = (stderr + chunk)[-_KEPT_OUTPUT_BYTES:]
            seconds += min(time.monotonic() - looked_at, _LONGEST_LAP_S)
            looked_at = time.monotonic()
            if seconds > timeout_s:
                return ExitKind.EXITED if has_exited(process) else ExitKind.HUNG, stderr, seconds
            if self.limit_mb and _private_bytes(process.pid, self.is_sandboxed) > self.limit_mb << 20:
                return ExitKind.OUT_OF_MEMORY, stderr, seconds
        return ExitKind.EXITED, stderr, seconds
