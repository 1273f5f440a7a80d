"""Getting stacks out of any build, and turning their addresses into functions and lines."""

import functools
import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint
from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.base.toolchain import c_compiler
from fuzzer.compiler.toolchain import symbolizer
from fuzzer.findings.sanitizer import Frame

_SOURCE = Path(shipped("instrumentation"), "stack_printer.c")
_FLAGS = ("-std=c11", "-O1", "-fPIC", "-shared", "-static-libgcc", "-Wl,-z,now", "-Wl,--exclude-libs,ALL")
_SYMBOLIZE_LIMIT_S = 120
_COPY_SUFFIX = re.compile(r"(?: \(\.[\w.]+\)|\.[A-Za-z_][\w.]*)$")  # the compiler's copies: f.cold, f.part.0

# By module, its modification time, and offset. Calls that were inlined make one address several frames.
_known: dict[tuple[str, int, int], tuple[Frame, ...]] = {}


@functools.cache
def stack_printer() -> str | None:
    """The library to preload, compiled on first use; None if it cannot be had."""

    def build(folder: Path) -> None:
        argv = [str(c_compiler().program), *_FLAGS, str(_SOURCE), "-o", "printer.so"]
        subprocess.run(argv, cwd=folder, capture_output=True, check=True)

    sources = (_SOURCE.read_bytes(), _SOURCE.with_name("stack_walk.h").read_bytes())
    try:
        folder = build_once(f"stack-printer-{fingerprint(sources, _FLAGS)}", build)
    except (RunError, subprocess.CalledProcessError):
        return None
    # LD_PRELOAD has no quoting.
    return None if re.search(r"[ :]", str(folder)) else str(folder / "printer.so")


def missing_tools() -> list[str]:
    """What the user should know is making stacks poorer."""
    notes = []
    if not symbolizer():
        notes.append("llvm-symbolizer is missing, so stacks have no names; run: sudo apt-get install llvm")
    if not stack_printer():
        notes.append(
            "builds with no sanitizer get no stacks: that needs a C compiler, and a FUZZER_CACHE_DIR "
            "that you can write, with no space or colon in its path"
        )
    return notes


def _look_up(module: str, offsets: list[int]) -> list[tuple[Frame, ...]]:
    unnamed: list[tuple[Frame, ...]] = [(Frame(module=module, offset=offset),) for offset in offsets]
    if not (program := symbolizer()):
        return unnamed
    # With DEBUGINFOD_URLS it would send the build's id to a server.
    environment = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
    argv = [program, "--output-style=JSON", f"--obj={module}", *map(hex, offsets)]
    try:
        done = subprocess.run(argv, capture_output=True, env=environment, timeout=_SYMBOLIZE_LIMIT_S)
        answers = json.loads(done.stdout.decode(errors="replace"))
        return [
            tuple(_frame(symbol, module, offset) for symbol in answer["Symbol"] or [{}])
            for offset, answer in zip(offsets, answers, strict=True)
        ]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        return unnamed


def _frame(symbol: dict[str, str], module: str, offset: int) -> Frame:
    line, column = int(symbol.get("Line", 0)), int(symbol.get("Column", 0))
    # With no line, the file is only a name from the symbol table.
    file = symbol.get("FileName", "")
    file = os.path.normpath(file) if line or os.path.isabs(file) else ""
    function = _COPY_SUFFIX.sub("", symbol.get("FunctionName", ""))
    return Frame(function, file, line, column, module, offset, int(symbol.get("Discriminator", 0)))


def symbolise(frames: Iterable[Frame], cwd: str) -> tuple[Frame, ...]:
    """`frames`, with names for those that have only an address. `cwd` is where the program ran."""
    keyed: list[tuple[Frame, tuple[str, int, int] | None]] = []
    wanted: dict[tuple[str, int], set[int]] = {}
    for frame in frames:
        path, key = os.path.join(cwd, frame.module), None
        if frame.module and not frame.file and os.path.isfile(path):
            key = (os.path.normpath(path), os.stat(path).st_mtime_ns, frame.offset)
            if key not in _known:
                wanted.setdefault(key[:2], set()).add(frame.offset)
        keyed.append((frame, key))
    for (module, changed), unknown in wanted.items():
        offsets = sorted(unknown)
        for offset, found in zip(offsets, _look_up(module, offsets), strict=True):
            _known[module, changed, offset] = found
    return tuple(named for frame, key in keyed for named in (_known[key] if key else (frame,)))
