"""Running untrusted programs under bubblewrap: no network, no environment, none of the user's files."""

import contextlib
import enum
import functools
import os
import re
import resource
import shutil
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.process import describe_exit, kill_group, watch

StrPath = str | os.PathLike[str]

MEMORY_MB = 2048
FILE_MB = 256
# Threads count too, and linkers start one for each core.
PROCESSES = 128 + 2 * (os.cpu_count() or 1)
OUTPUT_BYTES = 1 << 20

_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_SYSTEM_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d")
# Containers keep the user's project and its settings here.
_HIDDEN = ("/usr/src", "/usr/local/src", "/usr/local/etc")
_WATCH_S = 0.05


class Limit(enum.Enum):
    """The cap for which a program was stopped."""

    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"


@dataclass(frozen=True)
class Result:
    """How a program ended. As in a shell, death by signal N is exit code 128 + N."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    exceeded: Limit | None = None
    truncated: bool = False

    @property
    def timed_out(self) -> bool:
        return self.exceeded is Limit.TIME

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.exceeded is None

    @property
    def output(self) -> str:
        """Standard output, then standard error, as text."""
        return (self.stdout + self.stderr).decode(errors="replace")

    @property
    def ending(self) -> str:
        """Words that follow the program's name in a message."""
        if self.exceeded:
            return f"was stopped at its limit on {self.exceeded.value}"
        return describe_exit(self.exit_code)


@dataclass(frozen=True)
class Sandbox:
    """With `enabled` false (--no-sandbox), only the clean environment and the caps remain."""

    enabled: bool = True

    def check(self) -> None:
        """Raise RunError unless programs can be run here."""
        _helper("prlimit")
        if self.enabled:
            _bubblewrap(shutil.which("bwrap"))

    def command(
        self,
        argv: Sequence[StrPath],
        read: Iterable[StrPath] = (),
        write: Iterable[StrPath] = (),
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        memory_mb: int | None = MEMORY_MB,
        file_mb: int = FILE_MB,
        processes: int = PROCESSES,
    ) -> list[str]:
        """The command line that runs `argv` confined. Prefer `run`, which also watches it.

        The program sees system folders, its own file, a private /tmp, and `read` and `write` under their
        own names. Our interpreter (`sys.executable`) brings its packages; for a compiler that may live
        outside /usr, add `toolchain_paths` to `read`. `cwd` must be visible, and defaults to the first of
        `write`. `env` shows in the process list, so it is no place for a key.

        Here `memory_mb` caps address space: pass None for sanitizer builds and qemu. The program dies with
        the *thread* that starts it: see `process.spawn_long_lived`.
        """
        words = [os.fspath(word) for word in argv]
        readable, writable = _absolute(read), _absolute(write)
        variables = {"PATH": _PATH, "HOME": "/tmp", "TMPDIR": "/tmp", "LANG": "C.UTF-8"}
        if "/" not in words[0]:
            words[0] = shutil.which(words[0], path=(env or {}).get("PATH")) or words[0]
        program = Path(words[0])
        if words[0] == sys.executable:
            readable += python_paths()
            if site.ENABLE_USER_SITE:
                variables["PYTHONUSERBASE"] = site.getuserbase()
        # In a workspace it is visible already, and may be a link that an earlier program left there.
        elif program.is_absolute() and program.is_file() and not any(map(program.is_relative_to, writable)):
            readable += _link_chain(program)
        variables.update(env or {})
        folder = os.path.abspath(cwd or next((path for path in writable if path.is_dir()), "/tmp"))

        limits = [_limit("core", 0), _limit("fsize", file_mb << 20)]
        if memory_mb is not None:
            limits.append(_limit("as", memory_mb << 20))
        # The sandbox's first process is a copy of bubblewrap, whose environment /proc would show.
        clean = [_helper("env"), "-i"]
        if not self.enabled:
            clean += ["-C", folder, *(f"{name}={value}" for name, value in variables.items())]
            return [*clean, _helper("setpriv"), "--pdeathsig=KILL", _helper("prlimit"), *limits, "--", *words]

        bwrap = _bubblewrap(shutil.which("bwrap"))
        if bwrap.counts_own_processes:
            limits.append(_limit("nproc", processes))
        options = [*bwrap.command, *_mounts(readable, writable, file_mb if bwrap.sizes else None)]
        options.append("--unshare-net")
        for name, value in variables.items():
            options += ["--setenv", name, value]
        return [*clean, *options, "--chdir", folder, "--", _helper("prlimit"), *limits, "--", *words]

    def run(
        self,
        argv: Sequence[StrPath],
        read: Iterable[StrPath] = (),
        write: Iterable[StrPath] = (),
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        memory_mb: int | None = MEMORY_MB,
        file_mb: int = FILE_MB,
        processes: int = PROCESSES,
        *,
        timeout_s: float,
        stdin: bytes = b"",
        max_output_bytes: int = OUTPUT_BYTES,
    ) -> Result:
        """Run `argv` to its end, confined as by `command`, from any thread.

        Here `memory_mb` caps the resident memory of all its processes together, so sanitizer builds and
        qemu need nothing special. Each output stream keeps its first `max_output_bytes`.
        """
        # The kernel's cap sits above the watched one, so that the cause can usually be named.
        command = self.command(argv, read, write, cwd, env, None, file_mb, 2 * processes)
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            child = subprocess.Popen(
                command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        with child:
            try:
                streams, exceeded = _watch(child, timeout_s, memory_mb, processes, max_output_bytes + 1)
            finally:
                kill_group(child)
        stdout, stderr = (bytes(stream[:max_output_bytes]) for stream in streams)
        code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        return Result(code, stdout, stderr, exceeded, any(len(s) > max_output_bytes for s in streams))


def python_paths() -> list[Path]:
    """What our interpreter needs to start and to import its packages."""
    prefixes = {sys.prefix, sys.base_prefix}
    paths = [Path(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    paths += _link_chain(Path(sys.executable))
    if site.ENABLE_USER_SITE:
        paths.append(Path(site.getusersitepackages()))
    return [path for path in paths if path.exists()]


def toolchain_paths(program: StrPath) -> list[Path]:
    """What a compiler or emulator needs of its installation: never the whole prefix, which may be a home."""
    found = shutil.which(program)
    if not found:
        return []
    real = Path(found).resolve()
    paths = _link_chain(Path(found).absolute())
    if real.parent.name == "bin":
        prefix = real.parent.parent
        paths += [prefix / part for part in ("bin", "lib", "lib64", "libexec", "include", "sysroot")]
        paths += [path for triple in ("*-linux-*", "*-elf", "*-eabi*") for path in prefix.glob(triple + "/")]
    return [path for path in paths if path.exists()]


@dataclass(frozen=True)
class _Bubblewrap:
    command: tuple[str, ...]
    sizes: bool
    counts_own_processes: bool


@functools.cache
def _bubblewrap(program: str | None) -> _Bubblewrap:
    """The strictest way in which bubblewrap works here."""
    override = "or pass --no-sandbox to run untrusted code with access to your files and network"
    if program is None:
        raise RunError(
            "no sandbox: bubblewrap is not installed; "
            f"run `sudo apt install bubblewrap` (or dnf, pacman), {override}"
        )
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, env={}).stdout
    common = [program, "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--unshare-pid"]
    common += ["--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    trial = ["--unshare-net", *_mounts([], [], None), "--", _helper("prlimit"), "--version"]
    # Before Linux 5.14, RLIMIT_NPROC counted the user's processes outside the namespace too.
    recent = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]
    for users in (["--unshare-user", "--disable-userns"], ["--unshare-user"], []):
        tried = subprocess.run([*common, *users, *trial], capture_output=True, text=True, env={})
        if tried.returncode == 0:
            return _Bubblewrap((*common, *users), "--size" in usage, recent and bool(users))
    raise RunError(
        f"no sandbox: bubblewrap cannot start ({tried.stderr.strip()}); use your system's own "
        f"(`sudo apt install bubblewrap`) and allow it to create user namespaces, {override}"
    )


@functools.cache
def _helper(name: str) -> str:
    if found := shutil.which(name, path=_PATH) or shutil.which(name):
        return found
    raise RunError(f"{name}: not found; run `sudo apt install coreutils util-linux`")


def _absolute(paths: Iterable[StrPath]) -> list[Path]:
    found = [Path(os.path.abspath(path)) for path in paths]
    for path in found:
        path.stat()  # A missing path must not pass for a failure of the program.
    return found


def _link_chain(program: Path) -> list[Path]:
    """Every name on the way from an existing program to its file."""
    chain = [program]
    while chain[-1].is_symlink():
        chain.append(Path(os.path.normpath(chain[-1].parent.resolve() / chain[-1].readlink())))
    return [*chain, program.resolve()]


def _limit(name: str, value: int) -> str:
    _, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
    return f"--{name}={value if hard == resource.RLIM_INFINITY else min(value, hard)}"


def _mounts(read: list[Path], write: list[Path], scratch_mb: int | None) -> list[str]:
    options: list[str] = []
    for name in _SYSTEM:
        if os.path.islink(name):
            options += ["--symlink", os.readlink(name), name]
        elif os.path.isdir(name):
            options += ["--ro-bind", name, name]
    for name in _SYSTEM_SETTINGS:
        options += ["--ro-bind-try", name, name]
    asked = dict.fromkeys(read, "--ro-bind") | dict.fromkeys(write, "--bind")
    hidden = [name for name in _HIDDEN if os.path.realpath(name) == name and os.path.isdir(name)]
    hidden = [name for name in hidden if Path(name) not in asked]
    for name in hidden:
        options += ["--tmpfs", name]
    options += ["--proc", "/proc", "--dev", "/dev"]
    for name in ("/tmp", "/dev/shm"):
        options += [*(["--size", str(scratch_mb << 20)] if scratch_mb else []), "--tmpfs", name]

    mounted: dict[Path, str | None] = {Path(name): "--ro-bind" for name in _SYSTEM + _SYSTEM_SETTINGS}
    mounted |= {Path(name): None for name in hidden}
    for path in sorted(asked):  # Parents first, so that the narrower rule wins.
        inherited = next((mounted[p] for p in (path, *path.parents) if p in mounted), None)
        if inherited is None and path.is_symlink() and path.is_file() and path.resolve() in asked:
            # Compilers and interpreters find their own files by following such links.
            options += ["--symlink", str(path.resolve()), str(path)]
        elif inherited != asked[path]:
            options += [asked[path], str(path), str(path)]
            mounted[path] = asked[path]
    for name in (*hidden, "/dev", "/"):
        options += ["--remount-ro", name]
    return options


def _watch(
    child: "subprocess.Popen[bytes]", timeout_s: float, memory_mb: int | None, processes: int, keep_bytes: int
) -> tuple[list[bytearray], Limit | None]:
    """Collect the child's two streams until it ends or passes a limit. It is left unreaped."""
    streams = [bytearray(), bytearray()]
    deadline = time.monotonic() + timeout_s
    check_at = time.monotonic() + _WATCH_S
    assert child.stdout and child.stderr
    for chunks in watch(child, [child.stdout.fileno(), child.stderr.fileno()], _WATCH_S):
        for stream, chunk in zip(streams, chunks, strict=True):
            stream.extend(chunk[: keep_bytes - len(stream)])
        if (now := time.monotonic()) >= deadline:
            return streams, Limit.TIME
        if now >= check_at:
            if exceeded := _overuse(child.pid, memory_mb, processes):
                return streams, exceeded
            check_at = time.monotonic() + _WATCH_S
    return streams, None


def _overuse(pid: int, memory_mb: int | None, processes: int) -> Limit | None:
    """The caps that the kernel cannot keep for us: root ignores RLIMIT_NPROC, and ASan breaks RLIMIT_AS."""
    pending, tasks, resident_bytes = [str(pid)], 0, 0
    while pending:
        folder = Path("/proc", pending.pop())
        with contextlib.suppress(OSError):
            resident_bytes += int((folder / "statm").read_bytes().split()[1]) * resource.getpagesize()
            for task in (folder / "task").iterdir():
                tasks += 1
                pending += (task / "children").read_text().split()
        if tasks + len(pending) > processes:
            return Limit.PROCESSES
    return Limit.MEMORY if memory_mb is not None and resident_bytes > memory_mb << 20 else None
