"""Finding the C and Rust compilers, and what of them the sandbox must show."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import toolchain_paths

_C_NAMES = ("cc", "gcc", "clang", *(f"clang-{version}" for version in range(40, 10, -1)))


@dataclass(frozen=True)
class Toolchain:
    program: Path
    paths: tuple[Path, ...]


def c_compiler() -> Toolchain:
    """The system's own comes first, and $CC never counts: it and PATH may lead to fuzzer-cc or ccache."""
    for search in (os.defpath, None):
        for name in _C_NAMES:
            if found := shutil.which(name, path=search):
                return Toolchain(Path(found).absolute(), tuple(toolchain_paths(found)))
    raise RunError("mutators need a C compiler, and none was found; run `sudo apt install gcc`")


def rust_compiler() -> Toolchain:
    """The real rustc, since rustup's stand-in needs the user's home."""
    found = shutil.which("rustc") or shutil.which("rustc", path=os.path.expanduser("~/.cargo/bin"))
    if not found:
        raise RunError("rustc: not found; install Rust (`sudo apt install rustc cargo`), or write in C")
    # In the current folder, a rust-toolchain.toml of the target's could choose the program that runs.
    asked = subprocess.run([found, "--print", "sysroot"], capture_output=True, text=True, cwd="/")
    if asked.returncode:
        raise RunError(f"{found} does not run: {asked.stderr.strip()}")
    real = Path(asked.stdout.strip(), "bin", "rustc")
    program = real if real.exists() else Path(found).absolute()
    return Toolchain(program, (*toolchain_paths(program), *c_compiler().paths))
