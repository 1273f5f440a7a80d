"""Workers as local processes, each pinned to a core."""

import contextlib
import functools
import mmap
import multiprocessing
import os
import queue
import select
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Protocol

from fuzzer.base.errors import RunError
from fuzzer.engine.campaign.affinity import claim_cores
from fuzzer.engine.messages import FromWorker, Notice, ToWorker
from fuzzer.engine.worker import Channel, WorkerConfig, work
from fuzzer.target.command import die_with_parent


class WorkerPool(Protocol):
    """A campaign's workers, wherever they run. They are numbered as their assignments were ordered."""

    error: Exception | None  # what stopped them, if it was a failure

    @property
    def running(self) -> bool: ...

    def send(self, order: ToWorker, but: int | None = None) -> None: ...

    def send_to_main(self, order: ToWorker) -> None: ...

    def receive(self, timeout_s: float) -> Iterator[tuple[int, FromWorker]]:
        """Each report with its worker's number. The caller saves one before it asks for the next."""
        ...

    def stop(self) -> None:
        """May be called from a signal handler. They run on until their last reports are received."""
        ...

    def close(self) -> None: ...


class _PipeLink:
    def __init__(self, connection: Connection, stop: memoryview) -> None:
        self.stop = stop
        self.send = connection.send
        self._connection = connection
        self._poller = select.poll()  # Connection.poll builds a selector on each call
        self._poller.register(connection, select.POLLIN)

    def receive(self) -> ToWorker | None:
        return self._connection.recv() if self._poller.poll(0) else None


def serve(
    job: Callable[[Channel], None], connection: Connection, stop: memoryview, core: int | None, parent: int
) -> None:
    """The body of a worker's process. Its last message is None, or the error that ended it."""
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
        job(_PipeLink(connection, stop))
        connection.send(None)
    except (RunError, OSError) as error:
        connection.send(error)
    except Exception:
        connection.send(RunError(f"a worker failed; please report this:\n{traceback.format_exc().rstrip()}"))


class LocalPool:
    """Make it in the main thread, before any other starts: it forks, and its workers end with that thread."""

    def __init__(self, configs: Sequence[WorkerConfig]) -> None:
        self._stop = memoryview(mmap.mmap(-1, 1))
        self._claims = contextlib.ExitStack()
        self._running: dict[Connection, int] = {}
        self._processes = []
        self.error: Exception | None = None
        cores = claim_cores(len(configs), configs[0].settings.cpu, self._claims)
        self._notices = (
            [] if None not in cores else [Notice("too few cores are free, so not every worker is pinned")]
        )
        context = multiprocessing.get_context("fork")
        for index, (config, core) in enumerate(zip(configs, cores, strict=True)):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=serve,
                args=(functools.partial(work, config), theirs, self._stop, core, os.getpid()),
                daemon=True,
            )
            process.start()
            theirs.close()
            self._processes.append(process)
            self._running[ours] = index
        # A worker reads only between rounds, and may itself be waiting for us to read.
        self._outboxes: list[queue.SimpleQueue[ToWorker | None]] = [queue.SimpleQueue() for _ in configs]
        for connection, index in self._running.items():
            threading.Thread(target=deliver, args=(self._outboxes[index], connection), daemon=True).start()

    @property
    def running(self) -> bool:
        return bool(self._running)

    def send(self, order: ToWorker, but: int | None = None) -> None:
        for index, outbox in enumerate(self._outboxes):
            if index != but:
                outbox.put(order)

    def send_to_main(self, order: ToWorker) -> None:
        self._outboxes[0].put(order)

    def receive(self, timeout_s: float) -> Iterator[tuple[int, FromWorker]]:
        """A worker's failure stops the rest."""
        while self._notices:
            yield 0, self._notices.pop()
        for connection in wait(list(self._running), timeout_s):
            assert isinstance(connection, Connection)
            report = next_report(connection)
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


def next_report(connection: Connection) -> FromWorker | Exception | None:
    """What `serve` sends next."""
    try:
        report: FromWorker | Exception | None = connection.recv()
    except (EOFError, OSError):
        return RunError("a worker was killed")
    return report


def deliver(outbox: "queue.SimpleQueue[ToWorker | None]", connection: Connection) -> None:
    with contextlib.suppress(OSError):
        while order := outbox.get():
            connection.send(order)
