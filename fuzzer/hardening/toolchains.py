"""Naming toolchains, and asking them what they are."""

import contextlib
import functools
import hashlib
import os
import platform
import shlex
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.sandbox import Sandbox, toolchain_paths

_DEBIAN_ISAS = ("x86_64", "aarch64", "riscv64")
_LATER_ISAS = ("loongarch64",)  # Not in the default matrix, since Debian 12 has no C library for them.
_ASK_S = 60


class BuildError(Exception):
    """A toolchain is missing, or could not build or run a program: an error cell, not the end of a run."""


@dataclass(frozen=True)
class Toolchain:
    """A compiler as the user names it. Nothing here depends on what is installed."""

    name: str
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    runner: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    gcov_dir: str | None = None
    gcov: str = "gcov"

    def readable(self) -> list[Path]:
        paths = toolchain_paths(self.command[0]) + [Path(path) for path in self.read]
        if missing := [path for path in paths if not path.exists()]:
            raise BuildError(f"{missing[0]}: no such folder; mend `read` in the toolchains file")
        return paths


@dataclass(frozen=True)
class Identity:
    """What a compiler says of itself."""

    isa: str
    is_clang: bool
    version: str

    def __str__(self) -> str:
        return f"{self.version}, {self.isa}"


class _Entry(pydantic.BaseModel, extra="forbid"):
    cc: str = pydantic.Field(min_length=1)
    link_flags: str = ""
    runner: str = ""
    read: list[str] = []
    gcov_dir: str | None = None
    gcov: str = "gcov"


def _words(text: str, base: Path) -> tuple[str, ...]:
    try:
        words = shlex.split(text)
    except ValueError as problem:
        raise UsageError(f"{text}: {problem}; quote it as in a shell") from None
    if words and "/" in words[0]:
        words[0] = os.path.abspath(base / os.path.expanduser(words[0]))
    return tuple(words)


def load_file(path: Path) -> dict[str, Toolchain]:
    """The toolchains of a TOML file, one table each. Relative paths start at the file."""
    try:
        tables = tomllib.loads(read_text(path))
        entries = pydantic.TypeAdapter(dict[str, _Entry]).validate_python(tables)
    except pydantic.ValidationError as problem:
        first = problem.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"{path}: {place}: {first['msg']}; see docs/hardening.md for the keys") from None
    except ValueError as problem:
        raise UsageError(f"{path}: not TOML ({problem}); see docs/hardening.md") from None
    if not entries:
        raise UsageError(f'{path}: no toolchain in it; add a table such as [mine] with cc = "gcc"')

    def located(name: str) -> str:
        return os.path.abspath(path.parent / os.path.expanduser(name))

    return {
        name: Toolchain(
            name,
            _words(entry.cc, path.parent),
            tuple(_words(f"cc {entry.link_flags}", path.parent)[1:]),
            _words(entry.runner, path.parent),
            tuple(map(located, entry.read)),
            entry.gcov_dir and located(entry.gcov_dir),
            entry.gcov,
        )
        for name, entry in entries.items()
    }


def debian_matrix(isas: Sequence[str] = _DEBIAN_ISAS) -> dict[str, Toolchain]:
    """gcc and clang for each ISA that Debian cross-compiles to, installed or not."""
    clang = "clang-19" if shutil.which("clang-19") else "clang"
    chains = [Toolchain(f"gcc-{isa}", (f"{isa}-linux-gnu-gcc",)) for isa in isas]
    chains += [Toolchain(f"clang-{isa}", (clang, f"--target={isa}-linux-gnu")) for isa in isas]
    return {chain.name: chain for chain in chains}


def select(names: Sequence[str], file: Path | None = None) -> tuple[Toolchain, ...]:
    """What --cc and --toolchains choose: each name is an entry of the file, a built-in name or a command."""
    listed = load_file(file) if file else {}
    known = debian_matrix((*_DEBIAN_ISAS, *_LATER_ISAS)) | listed
    chosen = [known.get(name) or Toolchain(name, _words(name, Path.cwd())) for name in dict.fromkeys(names)]
    chains = tuple(chosen or (listed or debian_matrix()).values())
    if not all(chain.command for chain in chains):
        raise UsageError("a compiler's command is empty; name one, such as gcc")
    return chains


def command_line(toolchain: Toolchain) -> list[str]:
    """The compiler's command with its program located, since the sandbox has a PATH of its own."""
    found = shutil.which(toolchain.command[0])
    if found is None:
        raise BuildError(f"{toolchain.command[0]}: not installed; install it, or choose others with --cc")
    return [os.path.abspath(found), *toolchain.command[1:]]


@functools.cache
def identify(toolchain: Toolchain, sandbox: Sandbox) -> Identity:
    command = command_line(toolchain)
    read = toolchain.readable()
    macros = sandbox.run([*command, "-E", "-dM", "-"], read=read, timeout_s=_ASK_S)
    if not macros.ok or ("__STDC__" not in macros.output and "__SIZE_TYPE__" not in macros.output):
        raise BuildError(
            f"{toolchain.name}: not a working C compiler: {macros.output[:500] or macros.ending}"
        )
    defined = dict(
        line[8:].partition(" ")[::2] for line in macros.stdout.decode(errors="replace").splitlines()
    )
    if "__x86_64__" in defined or "__i386__" in defined:
        # -m32 changes the target without changing the triple.
        isa = "x86_64" if defined.get("__SIZEOF_POINTER__") == "8" else "i386"
    else:
        triple = sandbox.run([*command, "-dumpmachine"], read=read, timeout_s=_ASK_S).output
        isa = triple.strip().partition("-")[0]
    is_clang = "__clang__" in defined
    version = defined.get("__VERSION__", "unknown version").strip('"')
    return Identity(isa, is_clang, f"gcc {version}" if version[:1].isdigit() else version)


def peers(toolchain: Toolchain, others: Sequence[Toolchain], sandbox: Sandbox) -> tuple[Toolchain, ...]:
    """Those of `others` that work and are the same compiler, gcc or clang, in some other build."""
    found = []
    for other in others:
        with contextlib.suppress(BuildError):
            if (
                other != toolchain
                and identify(other, sandbox).is_clang == identify(toolchain, sandbox).is_clang
            ):
                found.append(other)
    return tuple(found)


def fingerprint(toolchain: Toolchain, sandbox: Sandbox) -> str:
    """A hash that changes when the compiler is rebuilt or upgraded."""
    command = command_line(toolchain)
    asked = sandbox.run([*command, "-print-prog-name=cc1"], read=toolchain.readable(), timeout_s=_ASK_S)
    digest = hashlib.sha256(identify(toolchain, sandbox).version.encode())
    for path in (Path(command[0]), Path(asked.output.strip()[:1000])):
        if path.is_absolute() and path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()


def runner(toolchain: Toolchain, isa: str) -> list[str]:
    """What goes before a program's name to run it. Only the host's own ISA runs bare."""
    if not toolchain.runner and isa == platform.machine():
        return []
    name, *arguments = toolchain.runner or (f"qemu-{isa}",)
    found = shutil.which(name) or shutil.which(f"{name}-static")
    if found is None:
        raise BuildError(f"{name}: not installed, and {isa} code cannot run without it; install qemu-user")
    return [os.path.abspath(found), *arguments]


@functools.cache
def accepts(toolchain: Toolchain, flags: tuple[str, ...], sandbox: Sandbox) -> bool:
    """Whether the compiler takes these flags without a warning."""
    argv = [*command_line(toolchain), "-Werror", *flags, "-S", "-o", "/dev/null", "-x", "c", "-"]
    source = b"int f(void) { return 0; }\n"
    return sandbox.run(argv, read=toolchain.readable(), stdin=source, timeout_s=_ASK_S).ok
