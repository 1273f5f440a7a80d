"""Getting stacks out of any build, and turning their addresses into functions and lines."""

import functools
import os
import re
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint
from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.base.toolchain import c_compiler
from fuzzer.findings.sanitizer import Frame
from fuzzer.target.symbolizer import Symbolizer, can_symbolize

_SOURCE = Path(shipped("instrumentation"), "stack_printer.c")
_FLAGS = ("-std=c11", "-O1", "-fPIC", "-shared", "-static-libgcc", "-Wl,-z,now", "-Wl,--exclude-libs,ALL")
_KEPT_SYMBOLIZERS = 8

# By module, its modification time, and offset. Calls that were inlined make one address several frames.
_known: dict[tuple[str, int, int], tuple[Frame, ...]] = {}
_looking_up = threading.Lock()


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
    if not can_symbolize():
        notes.append("llvm-symbolizer is missing, so stacks have no names; run: sudo apt-get install llvm")
    if not stack_printer():
        notes.append(
            "builds with no sanitizer get no stacks: that needs a C compiler, and a FUZZER_CACHE_DIR "
            "that you can write, with no space or colon in its path"
        )
    return notes


@functools.lru_cache(_KEPT_SYMBOLIZERS)
def _symbolizer_for(module: str, changed: int, pid: int) -> Symbolizer:
    """A new one for each build of the module, and after a fork."""
    return Symbolizer(module)


def _look_up(module: str, changed: int, offset: int) -> tuple[Frame, ...]:
    with _looking_up:
        symbols = _symbolizer_for(module, changed, os.getpid()).look_up(offset)
    frames = (
        Frame(one.function, one.file, one.line, one.column, module, offset, one.discriminator)
        for one in symbols
    )
    return tuple(frames) or (Frame(module=module, offset=offset),)


def symbolise(frames: Iterable[Frame], cwd: str) -> tuple[Frame, ...]:
    """`frames`, with names for those that have only an address. `cwd` is where the program ran."""
    named: list[Frame] = []
    for frame in frames:
        path = os.path.normpath(os.path.join(cwd, frame.module))
        if not frame.module or frame.file or not os.path.isfile(path):
            named.append(frame)
            continue
        if (key := (path, os.stat(path).st_mtime_ns, frame.offset)) not in _known:
            _known[key] = _look_up(*key)
        named += _known[key]
    return tuple(named)
