"""The Ray actor that keeps one worker on a node, and holds its reports until the driver has saved them."""

import dataclasses
import functools
import io
import pickle
import queue
import secrets
import shutil
import socket
import tempfile
import threading
from pathlib import Path

import ray

from fuzzer.base.errors import RunError, UsageError
from fuzzer.cluster.bundle import Unpacked, tidy
from fuzzer.cluster.calls import Call, Entry, Job, RemoteWorkerConfig, Reply
from fuzzer.cluster.deploy import relocated
from fuzzer.cluster.process import work_on_node
from fuzzer.engine.campaign.worker_process import WorkerProcess
from fuzzer.engine.messages import FromWorker, FrontierSnapshot, Notice, Plugin, Progress
from fuzzer.engine.worker import WorkerConfig


def _on_this_node(remote: RemoteWorkerConfig, job: Job, files: Unpacked, scratch: Path) -> WorkerConfig:
    target = files.target(remote.config.settings.target)
    config = relocated(remote.config, target, files.path, files.path)
    return dataclasses.replace(config, is_main=job.is_main, random_seed=job.random_seed, scratch=scratch)


class _Worker:
    def __init__(self, job: Job, files: Unpacked, reports: "queue.SimpleQueue[FromWorker]") -> None:
        self._job, self._files, self._reports = job, files, reports
        self.progress: Progress | None = None
        self.error: Exception | None = None
        self._remote = remote = ray.get(job.remote)
        self._scratch = Path(tempfile.mkdtemp(prefix=".worker-", dir=files.root))
        config = _on_this_node(remote, job, files, self._scratch)
        work = functools.partial(work_on_node, config, remote.modules, remote.module_sizes)
        self.process = WorkerProcess(work, cwd=f"{files.root}{files.bundle.cwd}")
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def ended(self) -> bool:
        return not self._listener.is_alive()

    def _listen(self) -> None:
        while (report := self.process.receive()) and not isinstance(report, Exception):
            if isinstance(report := self._at_home(report), Progress):
                self.progress = report
            else:
                self._reports.put(report)
        if report:
            kind = UsageError if isinstance(report, UsageError) else RunError
            self.error = kind(self._files.at_home(str(report)))

    def _at_home(self, report: FromWorker) -> FromWorker:
        at_home, known = self._files.at_home, self._remote.modules
        match report:
            case Progress():
                return dataclasses.replace(report, warnings=tuple(map(at_home, report.warnings)))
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
        if isinstance(message := entry.message, Plugin):
            library = self._scratch / f"mutator-{secrets.token_hex(8)}.so"
            library.write_bytes(entry.library)
            message = dataclasses.replace(message, library=library)
        self.process.send(message)

    def close(self) -> None:
        self.process.close()
        self._listener.join()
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
        # Read the state before the reports, so that all reports that came before it are in the same reply.
        worker, ended, progress = self._worker, self._ticket is not None, None
        if worker:
            ended, progress = worker.ended, worker.progress
            if call.stop:
                worker.process.stop()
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
