"""Building the pass and the runtime for one clang."""

import os
import re
import subprocess
import sys
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.compiler.toolchain import has_headers, llvm_root

_HARNESS_ONLY = ("harness_main", "replay", "fuzzer_mutate", "havoc")
_C_FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer")


def _run(argv: list[str | Path], cwd: Path) -> str:
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise RunError(f"{argv[0]}: {error.strerror}; run `fuzzer doctor`") from None
    if done.returncode:
        raise RunError(f"{argv[0]} could not build our instrumentation:\n{done.stderr[-4000:]}")
    return done.stdout


def _check_clang(clang: str, folder: Path) -> None:
    version = re.search(r"__clang_major__ (\d+)", _run([clang, "-dM", "-E", "-xc", os.devnull], folder))
    if not version or int(version[1]) < 14:
        raise RunError(f"{clang}: clang 14 or later is needed; choose one with FUZZER_CLANG")
    if not has_headers(clang):
        raise RunError(
            f"{clang}: LLVM's headers are missing; run: sudo apt-get install llvm-{version[1]}-dev"
        )


def build_pass(clang: str, folder: Path) -> None:
    _check_clang(clang, folder)
    # A configure script takes any output for a warning, so only a person is told.
    if sys.stderr.isatty():
        print(f"fuzzer-cc: building the instrumentation for {clang}, once", file=sys.stderr)
    source = Path(shipped("instrumentation"), "pass/pass.cpp")
    flags = ["--driver-mode=g++", "-std=c++17", "-O1", "-DNDEBUG", "-w", "-fno-rtti", "-fno-exceptions"]
    include = f"-I{llvm_root(clang)}/include"
    _run([clang, *flags, include, "-fPIC", "-shared", source, "-o", "pass.so"], folder)


def build_runtime(clang: str, folder: Path) -> None:
    _check_clang(clang, folder)
    sources = sorted(Path(shipped("instrumentation"), "runtime").glob("*.c"))
    sources += [Path(shipped("native"), name) for name in ("coverage.c", "havoc.c")]
    _run([clang, *_C_FLAGS, "-c", *sources], folder)
    objects = {source.stem: f"{source.stem}.o" for source in sources}
    del objects["first"]  # linked by name
    _run(["ar", "rcs", "harness.a", *(objects.pop(name) for name in _HARNESS_ONLY)], folder)
    _run(["ar", "rcs", "runtime.a", *objects.values()], folder)
