"""Finding the compiler and a symbolizer, and the pass and runtime that were built for that compiler."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os
import sys
import zlib

from fuzzer.base.errors import RunError
from fuzzer.base.resources import BUILT, cache_dir, shipped

# The tested default first, then the newest.
_VERSIONS = (19, *range(30, 19, -1), *range(18, 13, -1))
INSTALL_HINT = "sudo apt-get install clang-19 llvm-19-dev libclang-rt-19-dev"

_RECIPE_VERSION = 2  # raise it when support.py builds the same sources differently
_PASS_SOURCES = ("instrumentation/pass/", "instrumentation/sites.h")
_RUNTIME_SOURCES = (
    "instrumentation/runtime/",
    "instrumentation/",
    "native/coverage.",
    "native/fuzzer_mutate.",
    "native/havoc.",
    "native/random.",
)


def _which(name: str) -> str | None:
    folders = [""] if os.sep in name else os.environ.get("PATH", os.defpath).split(os.pathsep)
    for folder in folders:
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            real = os.path.realpath(path)
            # A link in place of clang, to a compiler cache or to ourselves, has no LLVM beside it.
            if not real.endswith(("ccache", "/fuzzer-cc", "/fuzzer-c++")):
                return real
    return None


def llvm_root(clang: str) -> str:
    return os.path.dirname(os.path.dirname(clang))


def has_headers(clang: str) -> bool:
    return os.path.exists(os.path.join(llvm_root(clang), "include/llvm/Passes/PassBuilder.h"))


def _chosen_compiler() -> tuple[str, str]:
    """The variable that names one, and its value."""
    for variable in ("FUZZER_COMPILER", "FUZZER_CLANG", "AFL_CC", "AFL_CXX"):
        if value := os.environ.get(variable):
            folder, name = os.path.split(value)
            return variable, os.path.join(folder, name.replace("clang++", "clang").replace("g++", "gcc"))
    return "AFL_CC_COMPILER", "gcc" * os.environ.get("AFL_CC_COMPILER", "").upper().startswith("GCC")


def find_gcc(name: str = "") -> str | None:
    """The real path of the gcc called `name`, or else of the one that the user chose over clang."""
    variable, chosen = ("FUZZER_COMPILER", name) if name else _chosen_compiler()
    if not chosen or variable == "FUZZER_CLANG" or "clang" in os.path.basename(chosen):
        return None
    if not (found := _which(chosen)):
        raise RunError(f"{variable}={chosen}: no such program; name a gcc or a clang, as in gcc-12")
    return found if is_gcc(found) else None


def is_gcc(compiler: str) -> bool:
    return "gcc" in os.path.basename(compiler)


def sibling(gcc: str, tool: str) -> str:
    """Such as /usr/bin/x86_64-linux-gnu-g++-12 for g++."""
    before, _, after = gcc.rpartition("gcc")
    return before + tool + after


def find_clang() -> str:
    """The real path of the clang to use: the user's choice, or else the first that has LLVM's headers."""
    variable, chosen = _chosen_compiler()
    if find_gcc() or (variable, chosen) == ("FUZZER_COMPILER", "clang"):
        variable, chosen = "FUZZER_CLANG", os.environ.get("FUZZER_CLANG", "")
    if chosen:
        if found := _which(chosen):
            return found
        raise RunError(f"{variable}={chosen}: no such program; name a clang, as in clang-19")
    fallback = None
    for name in (*(f"clang-{version}" for version in _VERSIONS), "clang"):
        if found := _which(name):
            if has_headers(found):
                return found
            fallback = fallback or found
    if fallback:
        return fallback
    raise RunError(f"clang is not installed; run: {INSTALL_HINT}; or set FUZZER_COMPILER=gcc")


def _cache_name(kind: str, compiler: str, patterns: tuple[str, ...]) -> str:
    """The name in the cache for `compiler` and the shipped files whose paths begin with one of `patterns`."""
    details = os.stat(compiler)
    # A harness knows where the engine that linked it is installed.
    engine = "" if kind == "pass" else f"{sys.executable} {__file__}"
    stamp = zlib.crc32(os.fsencode(f"{compiler} {details.st_size} {details.st_mtime_ns} {engine}"))
    # Contents, not times: a fresh install of the same version reuses the cache.
    sources = _RECIPE_VERSION
    for pattern in patterns:
        top, _, rest = pattern.partition("/")
        folder, prefix = os.path.split(os.path.join(shipped(top), rest))
        for name in sorted(os.listdir(folder)):
            if name.startswith(prefix) and name.endswith((".c", ".cpp", ".h")):
                with open(os.path.join(folder, name), "rb") as file:
                    sources = zlib.crc32(file.read(), sources)
    return f"{kind}-{stamp:08x}-{sources:08x}"


def version(compiler: str) -> str:
    """It changes with the compiler and with our pass."""
    return _cache_name("pass", compiler, _PASS_SOURCES)


def _built(kind: str, compiler: str, patterns: tuple[str, ...]) -> str:
    name = _cache_name(kind, compiler, patterns)
    if not os.path.exists(os.path.join(cache_dir(), name, BUILT)):
        from fuzzer.base.cache import build_once
        from fuzzer.compiler.support import BUILDERS

        build_once(name, lambda folder: BUILDERS[kind](compiler, folder))
    return os.path.join(cache_dir(), name)


def pass_file(clang: str) -> str:
    """The plugin for `clang`, built first if need be."""
    return os.path.join(_built("pass", clang, _PASS_SOURCES), "pass.so")


def runtime_dir(compiler: str) -> str:
    """The folder with the runtime's archives for `compiler`, built first if need be."""
    return _built("runtime", compiler, _RUNTIME_SOURCES)


def cargo_archive() -> str:
    """The whole runtime as one archive that stands in for libFuzzer's, built first if need be."""
    compiler = _which("gcc") or find_clang()
    return os.path.join(_built("cargo", compiler, _RUNTIME_SOURCES), "libfrontier_fuzzer.a")


def symbolizer() -> str | None:
    """The llvm-symbolizer that ASAN_SYMBOLIZER_PATH names, or the one beside our clang, or one on PATH."""
    name, chosen = "llvm-symbolizer", os.environ.get("ASAN_SYMBOLIZER_PATH", "")
    try:
        beside_clang = [os.path.join(os.path.dirname(find_clang()), name)]
    except RunError:  # triage needs no compiler
        beside_clang = []
    names = [chosen] * (name in chosen) + beside_clang + [name, *(f"{name}-{number}" for number in _VERSIONS)]
    return next(filter(None, map(_which, names)), None)
