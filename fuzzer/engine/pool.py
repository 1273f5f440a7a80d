"""Workers as local processes, each pinned to a core."""

import contextlib
import mmap
import multiprocessing
import os
import queue
import select
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

from fuzzer.engine.cores import claim_cores
from fuzzer.engine.messages import Notice, Order, Report
from fuzzer.engine.target import die_with_parent
from fuzzer.engine.worker import Assignment, work
from mutators.errors import RunError


class _PipeLink:
    def __init__(self, connection: Connection, stop: memoryview) -> None:
        self.stop = stop
        self.send = connection.send
        self._connection = connection
        self._poller = select.poll()  # Connection.poll builds a selector on each call
        self._poller.register(connection, select.POLLIN)

    def receive(self) -> Order | None:
        return self._connection.recv() if self._poller.poll(0) else None


def _serve(
    assignment: Assignment, connection: Connection, stop: memoryview, core: int | None, parent: int
) -> None:
    die_with_parent()
    if os.getppid() != parent:
        return
    # Ctrl-C reaches the whole group; the campaign decides when its workers stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stop.__setitem__(0, 1))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if core is not None:
        os.sched_setaffinity(0, {core})
    try:
        work(assignment, _PipeLink(connection, stop))
        connection.send(None)
    except (RunError, OSError) as error:
        connection.send(error)
    except Exception:
        connection.send(RunError(f"a worker failed; please report this:\n{traceback.format_exc().rstrip()}"))


class Pool:
    """Make it in the main thread, before any other starts: it forks, and its workers end with that thread."""

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self._stop = memoryview(mmap.mmap(-1, 1))
        self._claims = contextlib.ExitStack()
        self._running: dict[Connection, int] = {}
        self._processes = []
        self.error: Exception | None = None
        cores = claim_cores(len(assignments), assignments[0].settings.cpu, self._claims)
        self._notices = (
            [] if None not in cores else [Notice("too few cores are free, so not every worker is pinned")]
        )
        context = multiprocessing.get_context("fork")
        for assignment, core in zip(assignments, cores, strict=True):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(assignment, theirs, self._stop, core, os.getpid()), daemon=True
            )
            process.start()
            theirs.close()
            self._processes.append(process)
            self._running[ours] = assignment.index
        # A worker reads only between rounds, and may itself be waiting for us to read.
        self._outboxes: list[queue.SimpleQueue[Order | None]] = [queue.SimpleQueue() for _ in assignments]
        for connection, index in self._running.items():
            threading.Thread(target=_deliver, args=(self._outboxes[index], connection), daemon=True).start()

    @property
    def running(self) -> bool:
        return bool(self._running)

    def send(self, order: Order, only: int | None = None, but: int | None = None) -> None:
        for index, outbox in enumerate(self._outboxes):
            if index != but and only in (None, index):
                outbox.put(order)

    def receive(self, timeout_s: float) -> Iterator[tuple[int, Report]]:
        """Each report with its worker's index. A worker's failure stops the rest, and is kept in `error`."""
        while self._notices:
            yield 0, self._notices.pop()
        for connection in wait(list(self._running), timeout_s):
            assert isinstance(connection, Connection)
            try:
                report = connection.recv()
            except (EOFError, ConnectionError):
                report = RunError("a worker was killed")
            if report is None or isinstance(report, Exception):
                del self._running[connection]
                if report:
                    self.error = self.error or report
                    self.stop()
            else:
                yield self._running[connection], report

    def stop(self) -> None:
        self._stop[0] = 1

    def close(self) -> None:
        self.stop()
        for outbox in self._outboxes:
            outbox.put(None)
        for process in self._processes:
            process.join(0 if self._running else 5)
            process.kill()
            process.join()
        self._claims.close()


def _deliver(outbox: "queue.SimpleQueue[Order | None]", connection: Connection) -> None:
    with contextlib.suppress(OSError):
        while order := outbox.get():
            connection.send(order)
