"""Builds each target once for each fuzzer and for the judge, with the same clang and flags, and caches it."""

import argparse
import enum
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks._command import DEFAULT_BUILDS, add_builds_flag, run_and_exit
from fuzzer.base.errors import RunError, UsageError

ROOT = Path(__file__).resolve().parent.parent
MAIN_TARGETS = ("libpng", "libxml2", "sqlite3", "stb_image", "cjson")
LLVM = 14  # the version that Debian 12's AFL++ is built for
CLANG, CLANGXX = f"clang-{LLVM}", f"clang++-{LLVM}"
CFLAGS = "-O2 -g"
_REPLAY = ROOT / "benchmarks" / "replay.c"


class Kind(enum.StrEnum):
    JUDGE = "judge"
    OURS = "ours"
    OURS_GCC = "ours-gcc"
    LIBFUZZER = "libfuzzer"
    AFL = "afl"
    CMPLOG = "cmplog"
    JUDGE_ASAN = "judge-asan"
    OURS_ASAN = "ours-asan"
    LIBFUZZER_ASAN = "libfuzzer-asan"
    AFL_ASAN = "afl-asan"

    @property
    def plain(self) -> "Kind":
        return Kind(self.partition("-")[0])


_TOOLS = Path(sys.executable).parent
_AFL = {"CC": "afl-clang-fast", "CXX": "afl-clang-fast++", "AFL_DONT_OPTIMIZE": "1", "AFL_QUIET": "1"}
_ENVIRONMENTS = {
    Kind.JUDGE: {"CFLAGS": "-O1 -fprofile-instr-generate -fcoverage-mapping"},
    Kind.OURS: {"CC": str(_TOOLS / "fuzzer-cc"), "CXX": str(_TOOLS / "fuzzer-c++"), "FUZZER_CLANG": CLANG},
    Kind.LIBFUZZER: {"CFLAGS": f"{CFLAGS} -fsanitize=fuzzer-no-link"},
    Kind.AFL: _AFL,
    Kind.CMPLOG: _AFL | {"AFL_LLVM_CMPLOG": "1"},
}
_ASAN = f"{CFLAGS} -fsanitize=address -fno-omit-frame-pointer"
_ENVIRONMENTS |= {
    Kind.JUDGE_ASAN: {"CFLAGS": _ASAN},
    Kind.OURS_GCC: _ENVIRONMENTS[Kind.OURS] | {"FUZZER_COMPILER": "gcc"},
    Kind.OURS_ASAN: _ENVIRONMENTS[Kind.OURS] | {"CFLAGS": _ASAN},
    Kind.LIBFUZZER_ASAN: {"CFLAGS": f"{_ASAN} -fsanitize=fuzzer-no-link"},
    Kind.AFL_ASAN: _AFL | {"CFLAGS": _ASAN},
}


def targets() -> list[str]:
    return sorted(recipe.parent.name for recipe in ROOT.glob("targets/*/recipe.sh"))


def libraries() -> list[str]:
    """The targets that have a harness. The others are programs for the bug benchmark."""
    return [name for name in targets() if any(ROOT.glob(f"targets/{name}/harness.c*"))]


def digest(paths: Iterable[Path], settings: object) -> str:
    """A hash of `settings` and of the source files at or under `paths`."""
    total = hashlib.sha256(repr(settings).encode())
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file() and file.suffix not in (".pyc", ".so", ".o", ".jsonl"):
                total.update(hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()[:16]


def _stamp(target: str, kind: Kind) -> str:
    sources = [ROOT / "targets" / target, ROOT / "targets" / "common"]
    if kind is Kind.JUDGE:
        sources.append(_REPLAY)
    if kind.plain is Kind.OURS:
        sources += [ROOT / "instrumentation", ROOT / "fuzzer" / "compiler"]
        # The engine's own C is not in a target, and changing it should not cost a build.
        sources += [
            file
            for part in ("coverage", "fuzzer_mutate", "havoc", "random")
            for file in sorted(ROOT.glob(f"native/{part}.*"))
        ]
    return digest(sources, (CLANG, CFLAGS, _ENVIRONMENTS[kind]))


def build(target: str, kind: Kind, cache: Path = DEFAULT_BUILDS, *, accept_stale: bool = False) -> Path:
    """The folder with `harness`, `program` and `src`. Built again when its recipe or compiler has changed."""
    if target not in targets():
        raise UsageError(f"{target}: no such target; choose from {', '.join(targets())}")
    folder = cache.resolve() / target / kind
    folder.parent.mkdir(parents=True, exist_ok=True)
    stamp, wanted = folder / "stamp", _stamp(target, kind)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and (accept_stale or stamp.read_text() == wanted):
            return folder
        stamp.unlink(missing_ok=True)
        engine = "-fsanitize=fuzzer"
        if kind is Kind.JUDGE:
            # Named from OUTDIR/src, where recipes link: flags are split at spaces, which a path may hold.
            shutil.copy(_REPLAY, folder.parent)
            engine = f"../../{_REPLAY.name}"
        common = {"CC": CLANG, "CXX": CLANGXX, "CFLAGS": CFLAGS, "LDFLAGS": "", "LIB_FUZZING_ENGINE": engine}
        # Build systems run the programs that they have just made, and those may leak.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"} | common | _ENVIRONMENTS[kind]
        if subprocess.run([ROOT / "targets" / "build", target, folder], env=environment).returncode:
            raise RunError(f"{target}: the {kind} build failed; `make bench` installs the compilers it needs")
        stamp.write_text(wanted)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.builds", description=__doc__)
    parser.add_argument("targets", nargs="+", metavar="TARGET", help=", ".join(targets()))
    parser.add_argument(
        "--kinds", nargs="+", type=Kind, choices=list(Kind), default=[one for one in Kind if one is one.plain]
    )
    add_builds_flag(parser)
    args = parser.parse_args()
    for target in args.targets:
        for kind in args.kinds:
            print(build(target, kind, args.builds), flush=True)


if __name__ == "__main__":
    run_and_exit(main)
