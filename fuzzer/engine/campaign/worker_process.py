"""A worker's own process, from both ends. Local campaigns and cluster nodes start workers in the same way."""

import contextlib
import mmap
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe

from fuzzer.base.errors import RunError
from fuzzer.base.process import end_with_parent, spawn_long_lived
from fuzzer.engine.messages import Channel, FromWorker, ToWorker

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# With our own search path, so that it runs the same code however this process came to find it.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from fuzzer.base.interpreter import tune_interpreter; tune_interpreter(); "
    f"from {__name__} import main; main()"
)


class WorkerProcess:
    """Runs `job`, which is pickled, in a new interpreter. That process is killed if this one dies."""

    def __init__(
        self, job: Callable[[Channel], None], core: int | None = None, cwd: str | None = None
    ) -> None:
        self.connection, theirs = Pipe()
        with open(os.memfd_create("stop"), "r+b") as flag, theirs:
            flag.truncate(1)
            self._stop = mmap.mmap(flag.fileno(), 1)
            passed = (theirs.fileno(), flag.fileno())
            arguments = [*map(str, (*passed, os.getpid())), *map(os.path.abspath, sys.path)]

            def start() -> "subprocess.Popen[bytes]":
                # The child inherits the mask, so that a Ctrl-C cannot reach it before its handlers are set.
                before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
                try:
                    command = [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments]
                    return subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, pass_fds=passed)
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, before)

            self._process = spawn_long_lived(start)
        # A thread does the sending. A worker reads only between rounds, and may be waiting for us to read.
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outbox.put((job, core))
        threading.Thread(target=self._deliver, daemon=True).start()

    def _deliver(self) -> None:
        with contextlib.suppress(OSError):
            while message := self._outbox.get():
                self.connection.send(message)

    def send(self, message: ToWorker) -> None:
        self._outbox.put(message)

    def receive(self) -> FromWorker | Exception | None:
        """Waits. The last message is None, or the error that ended the worker."""
        try:
            message: FromWorker | Exception | None = self.connection.recv()
        except (EOFError, OSError):
            return RunError("a worker was killed")
        return message

    def stop(self) -> None:
        self._stop[0] = 1

    def close(self, patience_s: float = 0) -> None:
        self._outbox.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        self._process.kill()
        self._process.wait()


class _PipeChannel:
    def __init__(self, connection: Connection, stop: memoryview) -> None:
        self.stop, self.send, self._connection = stop, connection.send, connection
        self._poller = select.poll()  # Connection.poll builds a selector on each call
        self._poller.register(connection, select.POLLIN)

    def receive(self) -> ToWorker | None:
        return self._connection.recv() if self._poller.poll(0) else None


def main() -> None:
    pipe, flag, parent = map(int, sys.argv[1:4])
    end_with_parent(signal.SIGKILL)
    if os.getppid() != parent:  # it died before that took effect
        return
    connection, stop = Connection(pipe), memoryview(mmap.mmap(flag, 1))
    # Ctrl-C reaches the whole process group, but it is the campaign that decides when its workers stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stop.__setitem__(0, 1))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    try:
        job, core = connection.recv()
        if core is not None:
            os.sched_setaffinity(0, {core})
        job(_PipeChannel(connection, stop))
        connection.send(None)
    except (RunError, OSError) as error:
        connection.send(error)
    except Exception:
        connection.send(RunError(f"a worker failed; please report this:\n{traceback.format_exc().rstrip()}"))
