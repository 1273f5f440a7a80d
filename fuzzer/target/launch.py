"""A target's process, started by the C core."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.target.native import ffi, lib


def _strings(words: Iterable[str]) -> list[Any]:
    return [ffi.new("char[]", os.fsencode(word)) for word in words]


class Process:
    """Leads its own session, dumps no core, and is killed when the thread that started it ends."""

    def __init__(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], streams: Sequence[int], shared: int = -1
    ) -> None:
        """`streams` are its standard input, output and error. It also inherits the descriptor `shared`."""
        program = argv[0] if os.sep in argv[0] else shutil.which(argv[0]) or ""
        paths, words = _strings((program, cwd)), _strings(argv)
        variables = _strings(f"{name}={value}" for name, value in env.items())
        lists = [ffi.new("char *[]", [*strings, ffi.NULL]) for strings in (words, variables)]
        self.pid: int = lib.ff_spawn(ffi.new("struct ff_launch *", (*paths, *lists, list(streams), shared)))
        self.returncode: int | None = None
        if self.pid < 0:
            raise UsageError(f"{argv[0]}: cannot start the target: {os.strerror(-self.pid)}")

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode
