"""An agent program as a child process that cannot outlive us."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fuzzer.base.process import kill_group, watch

# PDEATHSIG would reach only the first process, and codex is a launcher with children. Instead a watcher
# in the program's process group waits on a pipe that only we can write to. Any death of ours closes it.
_WATCHED = """
scratch=$1 input=$2; shift 2
exec 3<&0
{ read -r _ <&3; trap '' TERM; kill 0; sleep 1; rm -rf -- "$scratch"; kill -s KILL 0; } >/dev/null 2>&1 &
exec "$@" <"$input" 3<&-
"""
_POLL_S = 0.1
_STDERR_BYTES = 4000


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._stderr = b""

    @property
    def stderr(self) -> str:
        """Its last words."""
        return self._stderr.decode(errors="replace").strip()

    @property
    def exit_code(self) -> int:
        """Once the block that started it has ended."""
        return self._process.returncode

    def lines(self) -> Iterator[bytes | None]:
        """Standard output until the program ends, with None for every tenth of a second of quiet."""
        pending = b""
        stdout, stderr = self._process.stdout, self._process.stderr
        assert stdout and stderr
        for output, errors in watch(self._process, [stdout.fileno(), stderr.fileno()], _POLL_S):
            *lines, pending = (pending + output).split(b"\n") if output else [pending]
            self._stderr = (self._stderr + errors)[-_STDERR_BYTES:]
            yield from lines
            if not lines:
                yield None
        yield pending


@contextlib.contextmanager
def started(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path, scratch: Path, stdin: str
) -> Iterator[Child]:
    """Run `argv` for the length of the block. If we are killed meanwhile, `scratch` is removed too."""
    source = scratch / "input"
    source.write_text(stdin, encoding="utf-8")
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHED, "sh", scratch, source, *argv],
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield Child(process)
        finally:
            kill_group(process)
