"""What a task needs of the running campaign. Tasks have their own threads, and reach it only by this."""

import contextlib
import functools
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Protocol

from fuzzer.agents.analyzer import Analyzer
from fuzzer.base.sandbox import Sandbox
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import FrontierSnapshot, Origin, SyncInput
from fuzzer.output.request_log import RequestLog
from fuzzer.target.arrays import Bytes
from fuzzer.target.build_record import read_build_record
from fuzzer.target.sources import Sources, is_too_wide


class Remedy(Protocol):
    """One request: what is asked, and how an answer is tried and kept."""

    place: str  # what it is for, in a few words

    def task(self) -> Task: ...

    def judge(self, candidate: Candidate) -> Verdict: ...


class Context:
    snapshot: FrontierSnapshot  # the latest

    def __init__(self, campaign: Campaign, author: str) -> None:
        self.settings, self.setup, self.author = campaign.settings, campaign.setup, author
        self.instance, self.scratch = campaign.output.folder, campaign.output.scratch / "analyzer"
        self._queue = campaign.output.queue
        self.sandbox, self.requests = Sandbox(self.settings.sandbox), RequestLog(self.instance)
        self.build = read_build_record(self.setup.target.program, *self.setup.modules)
        self.sources = Sources(self.settings.sources, self.build.folders)
        self.outbox: queue.SimpleQueue[SyncInput | str] = queue.SimpleQueue()  # inputs to try, and notices
        self.edges: set[int] = set()  # the campaign's, by their shared numbers
        self.credits: dict[str, str] = {}  # the request that a stage's finds count for
        self._analyzer: Analyzer | None = None
        self._lock, self._closed = threading.Lock(), False
        self.scratch.mkdir()

    @property
    def queue(self) -> list[Path]:
        return list(self._queue.paths)

    @contextlib.contextmanager
    def analyzing(self) -> Iterator[Analyzer]:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._analyzer = self._analyzer or Analyzer(self.setup, self.scratch)
            yield self._analyzer

    def covered(self, analyzer: Analyzer) -> Bytes:
        return analyzer.covered(self.edges.copy())

    @functools.cached_property
    def source_folders(self) -> tuple[Path, ...]:
        """What an agent may read. Do not ask for it while analyzing."""
        with self.analyzing() as analyzer:
            files = analyzer.executor.graph.source_files()
        # A public header may hold no code, and so be missing from the graph.
        headers = (
            next(Path(folder).glob("**/*.h"), "")
            for _, folder in self.build.includes
            if not is_too_wide(Path(folder))
        )
        return self.sources.folders({*files, *map(str, headers)})

    @functools.cached_property
    def entry_file(self) -> Path | None:
        """The file that hands the input to the code under test. Do not ask for it while analyzing."""
        with self.analyzing() as analyzer:
            return self.sources.find(analyzer.executor.graph.entry_file())

    def offer(self, inputs: list[bytes], stage: str) -> None:
        for data in inputs:
            self.outbox.put(SyncInput(data, Origin(stage)))

    def cancel(self) -> None:
        self._closed = True

    def close(self) -> None:
        with self._lock:
            if self._analyzer:
                self._analyzer.close()
