"""Building the pass and the runtime for one compiler."""

import os
import re
import subprocess
import sys
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.compiler.toolchain import has_headers, is_gcc, llvm_root

_C_FLAGS = (
    "-std=c11",
    "-D_GNU_SOURCE",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-omit-frame-pointer",
    "-U_FORTIFY_SOURCE",
)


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


def _c_string(path: str | Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'


def _compile_runtime(compiler: str, folder: Path, *flags: str) -> dict[str, str]:
    """The objects, by their sources' names."""
    sources = sorted(Path(shipped("instrumentation"), "runtime").glob("*.c"))
    sources += [Path(shipped("native"), name) for name in ("coverage.c", "fuzzer_mutate.c", "havoc.c")]
    # A harness runs this interpreter as its engine, for as long as that file is still there.
    mark = Path(__file__).parent.with_name("cli") / "_libfuzzer/__main__.py"
    engine = (f"-DFF_PYTHON={_c_string(sys.executable)}", f"-DFF_PYTHON_MARK={_c_string(mark)}")
    _run([compiler, *_C_FLAGS, *engine, *flags, "-c", *sources], folder)
    return {source.stem: f"{source.stem}.o" for source in sources}


def build_runtime(compiler: str, folder: Path) -> None:
    if not is_gcc(compiler):
        _check_clang(compiler, folder)
    objects = _compile_runtime(compiler, folder)
    del objects["first"]  # linked by name
    _run(["ar", "rcs", "harness.a", objects.pop("harness_main")], folder)
    _run(["ar", "rcs", "no_sanitizer.a", objects.pop("no_sanitizer")], folder)
    _run(["ar", "rcs", "runtime.a", *objects.values()], folder)


def build_cargo_archive(compiler: str, folder: Path) -> None:
    objects = _compile_runtime(compiler, folder, "-DFF_FOR_CARGO")
    for name in (
        "first",
        "signal_hooks",
        "rust_panics",
        "rust_shared_panics",
    ):  # these need flags for the linker
        del objects[name]
    _run(["ar", "rcs", "libfrontier_fuzzer.a", *objects.values()], folder)


BUILDERS = {"pass": build_pass, "runtime": build_runtime, "cargo": build_cargo_archive}
