"""A running llvm-symbolizer for one module. Starting it takes far longer than any look-up."""

import json
import os
import select
import subprocess
import weakref

from fuzzer.compiler.toolchain import symbolizer

_LOOK_UP_LIMIT_S = 120


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


class Symbolizer:
    """The process ends with this object; and if we are killed, at the end of its input."""

    def __init__(self, module: str) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if not (program := symbolizer()):
            return
        # With DEBUGINFOD_URLS it would send the build's id to a server.
        environment = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
        self._process = subprocess.Popen(
            [program, "--output-style=JSON", f"--obj={module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # Ctrl-C must leave it running, for the closing summary
        )
        weakref.finalize(self, _end, self._process, os.getpid())

    def look_up(self, offset: int) -> list[dict[str, str]]:
        """The functions at that offset, innermost first. Empty if they are not known."""
        if not (process := self._process) or not process.stdin or not process.stdout:
            return []
        try:
            os.write(process.stdin.fileno(), b"%#x\n" % offset)
            answered = select.poll()
            answered.register(process.stdout, select.POLLIN)
            line = process.stdout.readline() if answered.poll(1000 * _LOOK_UP_LIMIT_S) else b""
            return list(json.loads(line.decode(errors="replace")).get("Symbol", ()))
        except (OSError, ValueError):
            self._process = None  # its later answers would be to earlier questions
            return []
