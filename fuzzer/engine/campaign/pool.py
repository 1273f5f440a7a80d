"""A campaign's workers: the protocol, and local processes that are each pinned to a core."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Protocol

from fuzzer.engine.campaign.affinity import claim_cores
from fuzzer.engine.campaign.worker_process import WorkerProcess
from fuzzer.engine.messages import FromWorker, Notice, ToWorker
from fuzzer.engine.worker import WorkerConfig, work


class WorkerPool(Protocol):
    """A campaign's workers, wherever they run. They are numbered in the order of their configs."""

    error: Exception | None  # what stopped them, if it was a failure

    @property
    def running(self) -> bool: ...

    def send(self, message: ToWorker, but: int | None = None) -> None:
        """Any thread may call it."""

    def send_to_main(self, message: ToWorker) -> None: ...

    def receive(self, timeout_s: float) -> Iterator[tuple[int, FromWorker]]:
        """Each message with its worker's number. The caller saves one before it asks for the next."""
        ...

    def stop(self) -> None:
        """May be called from a signal handler. They run on until their last messages are received."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, configs: Sequence[WorkerConfig]) -> None:
        self.error: Exception | None = None
        self._claims = contextlib.ExitStack()
        settings, cores = configs[0].settings, list[int | None]([None] * len(configs))
        self._notices: list[Notice] = []
        if not settings.in_project:  # a project lends its cores with each turn
            cores = claim_cores(len(configs), settings.cpu_id, self._claims)
            self._notices += [Notice("too few cores are free, so not every worker is pinned")] * (
                None in cores
            )
        self.cores = () if None in cores else tuple(core for core in cores if core is not None)
        jobs = (functools.partial(work, config) for config in configs)
        self._workers = [WorkerProcess(job, core) for job, core in zip(jobs, cores, strict=True)]
        self._running: dict[Any, int] = {worker.connection: n for n, worker in enumerate(self._workers)}

    @property
    def running(self) -> bool:
        return bool(self._running)

    def send(self, message: ToWorker, but: int | None = None) -> None:
        for number, worker in enumerate(self._workers):
            if number != but:
                worker.send(message)

    def send_to_main(self, message: ToWorker) -> None:
        self._workers[0].send(message)

    def receive(self, timeout_s: float) -> Iterator[tuple[int, FromWorker]]:
        """A worker's failure stops the rest."""
        while self._notices:
            yield 0, self._notices.pop()
        for connection in wait(list(self._running), timeout_s):
            message = self._workers[self._running[connection]].receive()
            if message is None or isinstance(message, Exception):
                del self._running[connection]
                if message:
                    self.error = self.error or message
                    self.stop()
            else:
                yield self._running[connection], message

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        self.stop()
        for worker in self._workers:
            worker.close(0 if self._running else 5)
        self._claims.close()
