"""Functions and source lines for a module's addresses, from llvm-symbolizer or else from addr2line."""

import json
import os
import re
import select
import shutil
import subprocess
import weakref
from dataclasses import dataclass

from fuzzer.compiler.toolchain import symbolizer

_LOOK_UP_LIMIT_S = 120
_COPY_SUFFIX = re.compile(r"(?: \(\.[\w.]+\)| \[clone [\w.]+\]|\.[A-Za-z_][\w.]*)+$")  # f.cold, f.part.0
_ADDR2LINE_PLACE = re.compile(r"(.*):(\d+|\?)(?: \(discriminator (\d+)\))?")
# Rust's older mangling is a kind of C++'s. Demangled as that, it still has these escapes, and a hash.
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}(?:\.llvm\.\d+| \(\.llvm\.\d+\))?$")
_RUST_ESCAPE = re.compile(r"(?<![\w$])_(?=\$)|\.\.|\$(?:u([0-9a-f]{2,6})|\w{1,2})\$")
_RUST_SIGNS = {
    "..": "::", "$LT$": "<", "$GT$": ">", "$RF$": "&", "$BP$": "*", "$LP$": "(", "$RP$": ")",
    "$C$": ",", "$SP$": "@",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Symbol:
    """What is not known is empty or 0."""

    function: str
    file: str
    line: int
    column: int = 0
    discriminator: int = 0
    first_line: int = 0  # of the function


def _readable(function: str) -> str:
    path, has_hash = _RUST_HASH.subn("", function)
    if has_hash:
        return _RUST_ESCAPE.sub(
            lambda one: chr(int(one[1], 16)) if one[1] else _RUST_SIGNS.get(one[0], ""), path
        )
    return _COPY_SUFFIX.sub("", function)


def _symbol(function: str, file: str, line: int, *numbers: int) -> Symbol:
    # With no line, the file is only a name from the symbol table.
    file = os.path.normpath(file) if line or os.path.isabs(file) else ""
    return Symbol(_readable(function), file, line, *numbers)


def _from_llvm(answer: str) -> list[Symbol]:
    numbers = ("Line", "Column", "Discriminator", "StartLine")
    return [
        _symbol(
            one.get("FunctionName", ""), one.get("FileName", ""), *(int(one.get(key, 0)) for key in numbers)
        )
        for one in json.loads(answer).get("Symbol", ())
    ]


def _from_addr2line(answer: str) -> list[Symbol]:
    """After the address come two lines for each function: its name, and `file:line`."""
    lines = answer.splitlines()[1:]
    places = zip(lines[::2], map(_ADDR2LINE_PLACE.fullmatch, lines[1::2]), strict=False)
    return [
        _symbol(function.strip("?"), place[1], int(place[2].strip("?") or 0), 0, int(place[3] or 0))
        for function, place in places
        if place
    ]


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


def can_symbolize() -> bool:
    return bool(symbolizer() or shutil.which("addr2line"))


class Symbolizer:
    """Starting the program takes far longer than any look-up, so it is kept running.

    It ends with this object; and if we are killed, at the end of its input.
    """

    def __init__(self, module: str) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._llvm = symbolizer()
        if not can_symbolize():
            return
        # With DEBUGINFOD_URLS it would send the build's id to a server.
        environment = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
        self._process = subprocess.Popen(
            [self._llvm, "--output-style=JSON", f"--obj={module}"]
            if self._llvm
            else ["addr2line", "-aCfie", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # Ctrl-C must leave it running, for the closing summary
        )
        weakref.finalize(self, _end, self._process, os.getpid())

    def look_up(self, offset: int) -> list[Symbol]:
        """The functions at that offset, innermost first. Empty if they are not known."""
        if not (process := self._process) or not process.stdin or not process.stdout:
            return []
        # addr2line does not mark the end of an answer, so it is also asked for an address that holds no code.
        more, ending = (
            (b"", b"\n") if self._llvm else (b"%#x\n" % (2**64 - 1), b"0x" + b"f" * 16 + b"\n??\n??:0\n")
        )
        try:
            os.write(process.stdin.fileno(), b"%#x\n" % offset + more)
            answered, answer = select.poll(), b""
            answered.register(process.stdout, select.POLLIN)
            while not answer.endswith(ending):
                if not answered.poll(1000 * _LOOK_UP_LIMIT_S) or not (
                    part := os.read(process.stdout.fileno(), 1 << 16)
                ):
                    raise ValueError("no answer")
                answer += part
            text = answer.removesuffix(ending).decode(errors="replace")
            return _from_llvm(text) if self._llvm else _from_addr2line(text)
        except (OSError, ValueError):
            self._process = None  # its later answers would be to earlier questions
            return []
