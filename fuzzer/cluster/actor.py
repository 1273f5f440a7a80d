"""The Ray actor that keeps one worker on a node, and holds its reports until the driver has saved them."""

import dataclasses
import io
import mmap
import os
import pickle
import queue
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing import Pipe
from pathlib import Path

import ray

from fuzzer.base.errors import RunError, UsageError
from fuzzer.cluster.bundle import Unpacked, tidy
from fuzzer.cluster.calls import Call, Entry, Job, RemoteWorkerConfig, Reply
from fuzzer.cluster.deploy import relocated
from fuzzer.engine.campaign.pool import deliver, next_report
from fuzzer.engine.messages import Finding, FromWorker, FrontierSnapshot, Notice, Plugin, Progress, ToWorker
from fuzzer.engine.worker import WorkerConfig


def _on_this_node(brief: RemoteWorkerConfig, job: Job, files: Unpacked, scratch: Path) -> WorkerConfig:
    target = files.target(brief.config.settings.target)
    config = relocated(brief.config, target, files.path, files.path)
    return dataclasses.replace(config, is_main=job.is_main, random_seed=job.random_seed, scratch=scratch)


class _Worker:
    """Make it in the actor's main thread: the process ends with the thread that starts it."""

    def __init__(self, job: Job, files: Unpacked, reports: "queue.SimpleQueue[FromWorker]") -> None:
        self._job, self._files, self._reports = job, files, reports
        self.progress: Progress | None = None
        self.error: Exception | None = None
        self._brief = brief = ray.get(job.brief)
        self._scratch = Path(tempfile.mkdtemp(prefix=".worker-", dir=files.root))
        self._connection, theirs = Pipe()
        with open(os.memfd_create("stop"), "r+b") as flag, theirs:
            flag.truncate(1)
            self._stop = mmap.mmap(flag.fileno(), 1)
            passed = (theirs.fileno(), flag.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fuzzer.cluster.process", *map(str, (*passed, os.getpid()))],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                cwd=f"{files.root}{files.bundle.cwd}",
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
            )
        self._connection.send(
            (_on_this_node(brief, job, files, self._scratch), brief.modules, brief.module_sizes)
        )
        self._orders: queue.SimpleQueue[ToWorker | None] = queue.SimpleQueue()
        threading.Thread(target=deliver, args=(self._orders, self._connection), daemon=True).start()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def ended(self) -> bool:
        return not self._listener.is_alive()

    def _listen(self) -> None:
        while (report := next_report(self._connection)) and not isinstance(report, Exception):
            if isinstance(report, Progress):
                self.progress = report
            else:
                self._reports.put(self._at_home(report))
        if report:
            kind = UsageError if isinstance(report, UsageError) else RunError
            self.error = kind(self._files.at_home(str(report)))

    def _at_home(self, report: FromWorker) -> FromWorker:
        at_home, known = self._files.at_home, self._brief.modules
        match report:
            case Finding():
                return dataclasses.replace(report, build=at_home(report.build))
            case FrontierSnapshot():
                return dataclasses.replace(
                    report, modules=(*known, *map(at_home, report.modules[len(known) :]))
                )
            case Notice():
                return Notice(at_home(report.text))
        return report

    def take(self, entry: Entry) -> None:
        if entry.but == self._job.ticket or (entry.for_main and not self._job.is_main):
            return
        if isinstance(order := entry.order, Plugin):
            library = self._scratch / f"mutator-{secrets.token_hex(8)}.so"
            library.write_bytes(entry.library)
            order = dataclasses.replace(order, library=library)
        self._orders.put(order)

    def stop(self) -> None:
        self._stop[0] = 1

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join()
        self._orders.put(None)
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._files.close()


class WorkerActor:
    def __init__(self) -> None:
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self._node = f"{socket.gethostname()} ({address})"
        self._worker: _Worker | None = None
        self._ticket: int | None = None
        self._error: Exception | None = None
        self._offset = 0
        self._incoming: queue.SimpleQueue[FromWorker] = queue.SimpleQueue()
        self._unacknowledged: list[FromWorker] = []
        self._receipt = ""

    def _start(self, job: Job) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._ticket, self._error, self._offset = None, job.ticket, None, 0
        try:
            self._worker = _Worker(job, Unpacked(job.bundle), self._incoming)
        except OSError as error:
            self._error = RunError(f"{error.filename or 'cannot start a worker'}: {error.strerror}")
        except RunError as error:
            self._error = error

    def exchange(self, call: Call, *chunks: bytes) -> Reply:
        if call.acknowledged == self._receipt:
            self._unacknowledged = []
        if call.job and call.job.ticket != self._ticket:
            self._start(call.job)
        # In this order: the reports that a worker sent before its progress, or its end, go with them.
        worker, ended, progress = self._worker, self._ticket is not None, None
        if worker:
            ended, progress = worker.ended, worker.progress
            if call.stop:
                worker.stop()
            if ended:
                worker.close()
                tidy()
                self._worker, self._error = None, worker.error
            elif call.offset == self._offset:
                for chunk in chunks:
                    entries = io.BytesIO(chunk)
                    while entries.tell() < len(chunk):
                        worker.take(pickle.load(entries))
                self._offset += len(chunks)
        self._unacknowledged += [self._incoming.get() for _ in range(self._incoming.qsize())]
        self._receipt = secrets.token_hex(8)
        return Reply(
            self._node,
            self._receipt,
            self._ticket,
            self._offset,
            self._unacknowledged,
            progress,
            ended,
            self._error,
        )
