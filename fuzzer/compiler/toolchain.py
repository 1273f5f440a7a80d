"""Finding clang and its symbolizer, and the pass and runtime that were built for it."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os
import zlib

from fuzzer.base.errors import RunError
from fuzzer.base.resources import BUILT, cache_dir, shipped

# The tested default first, then the newest.
_VERSIONS = (19, *range(30, 19, -1), *range(18, 13, -1))
INSTALL_HINT = "sudo apt-get install clang-19 llvm-19-dev libclang-rt-19-dev"

_RECIPE_VERSION = 1  # raise it when support.py builds the same sources differently
_PASS_SOURCES = ("instrumentation/pass/", "instrumentation/sites.h")
_RUNTIME_SOURCES = (
    "instrumentation/runtime/",
    "instrumentation/",
    "native/coverage.",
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


def find_clang() -> str:
    """The real path of the clang to use: FUZZER_CLANG, or else the first that has LLVM's headers."""
    if chosen := os.environ.get("FUZZER_CLANG"):
        if found := _which(chosen):
            return found
        raise RunError(f"FUZZER_CLANG={chosen}: no such program; name a clang, as in clang-19")
    fallback = None
    for name in (*(f"clang-{version}" for version in _VERSIONS), "clang"):
        if found := _which(name):
            if has_headers(found):
                return found
            fallback = fallback or found
    if fallback:
        return fallback
    raise RunError(f"clang is not installed; run: {INSTALL_HINT}")


def _cache_name(kind: str, clang: str, patterns: tuple[str, ...]) -> str:
    """The name in the cache for `clang` and the shipped files whose paths begin with one of `patterns`."""
    details = os.stat(clang)
    stamp = zlib.crc32(os.fsencode(f"{clang} {details.st_size} {details.st_mtime_ns}"))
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


def _built(kind: str, clang: str, patterns: tuple[str, ...]) -> str:
    name = _cache_name(kind, clang, patterns)
    if not os.path.exists(os.path.join(cache_dir(), name, BUILT)):
        from fuzzer.base.cache import build_once
        from fuzzer.compiler.support import build_pass, build_runtime

        build_once(name, lambda folder: (build_pass if kind == "pass" else build_runtime)(clang, folder))
    return os.path.join(cache_dir(), name)


def pass_file(clang: str) -> str:
    """The plugin for `clang`, built first if need be."""
    return os.path.join(_built("pass", clang, _PASS_SOURCES), "pass.so")


def runtime_dir(clang: str) -> str:
    """The folder with runtime.a and harness.a for `clang`, built first if need be."""
    return _built("runtime", clang, _RUNTIME_SOURCES)


def symbolizer() -> str | None:
    """The llvm-symbolizer that ASAN_SYMBOLIZER_PATH names, or the one beside our clang, or one on PATH."""
    name, chosen = "llvm-symbolizer", os.environ.get("ASAN_SYMBOLIZER_PATH", "")
    try:
        beside_clang = [os.path.join(os.path.dirname(find_clang()), name)]
    except RunError:  # triage needs no compiler
        beside_clang = []
    names = [chosen] * (name in chosen) + beside_clang + [name, *(f"{name}-{number}" for number in _VERSIONS)]
    return next(filter(None, map(_which, names)), None)
