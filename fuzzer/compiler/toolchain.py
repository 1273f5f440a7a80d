"""Finding clang, and the pass and runtime that were built for it."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os
import zlib

from fuzzer.resources import cache_dir, shipped

# The tested default first, then the newest.
_VERSIONS = (19, *range(30, 19, -1), *range(18, 13, -1))
INSTALL_HINT = "sudo apt-get install clang-19 llvm-19-dev libclang-rt-19-dev"


class ToolchainError(Exception):
    """Nothing can be compiled; the message says why and what to do."""


def _which(name: str) -> str | None:
    folders = [""] if os.sep in name else os.environ.get("PATH", os.defpath).split(os.pathsep)
    for folder in folders:
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            real = os.path.realpath(path)
            # A compiler cache's link in place of clang has no LLVM beside it.
            if not real.endswith("ccache"):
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
        raise ToolchainError(f"FUZZER_CLANG={chosen}: no such program")
    fallback = None
    for name in (*(f"clang-{version}" for version in _VERSIONS), "clang"):
        if found := _which(name):
            if has_headers(found):
                return found
            fallback = fallback or found
    if fallback:
        return fallback
    raise ToolchainError(f"clang is not installed; run: {INSTALL_HINT}")


def support_dir(clang: str) -> str:
    """The folder with the pass and the runtime for `clang`, built first if need be."""
    # Contents, not times: a fresh install of the same version reuses the cache.
    details = os.stat(clang)
    stamp = zlib.crc32(f"{clang} {details.st_size} {details.st_mtime_ns}".encode())
    sources = 0
    for part in ("instrumentation", "native"):
        for folder, subfolders, names in os.walk(shipped(part)):
            subfolders.sort()
            for name in sorted(names):
                if name.startswith(("coverage.", "havoc.", "random.")) or part == "instrumentation":
                    with open(os.path.join(folder, name), "rb") as file:
                        sources = zlib.crc32(file.read(), sources)
    path = os.path.join(cache_dir(), f"toolchain-{stamp:08x}-{sources:08x}")
    if not os.path.isdir(path):
        from fuzzer.compiler.support import build_support

        build_support(clang, path)
    return path
