"""Grouping a campaign's crashes into bugs, in the background, so that the campaign never waits."""

import dataclasses
import queue
import threading
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.findings.bugs import replay
from fuzzer.output.layout import Setup
from fuzzer.target.command import ExitKind

_START_UP_S = 10.0


@dataclass(frozen=True)
class Bug:
    key: str
    title: str
    place: str
    file: Path  # the smallest of its crashes
    reproduce: str
    crashes: int


class LiveTriage:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.problem = ""  # why the last replay that failed did
        self._waiting: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._closed = False
        self._added = self._done = 0
        # Replaced, never changed, so that the campaign's thread may read them at any time.
        self.bugs: dict[str, Bug] = {}
        self.grouped: frozenset[Path] = frozenset()

    @property
    def pending(self) -> int:
        return self._added - self._done

    def add(self, crash: Path) -> None:
        self._added += 1
        self._waiting.put(crash)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def finish(self, patience_s: float) -> None:
        """Group what there is time for."""
        self.start()
        self._waiting.put(None)
        self._thread.join(patience_s)

    def close(self) -> None:
        """Drop what is still waiting, but give a replay that is under way a moment to clean up."""
        self._closed = True
        self._waiting.put(None)
        if self._thread.is_alive():
            self._thread.join(2)

    def _work(self) -> None:
        while (crash := self._waiting.get()) and not self._closed:
            try:
                self._group(crash)
            except (RunError, OSError) as error:
                self.problem = f"crashes cannot be grouped into bugs: {error}"
            self._done += 1

    def _group(self, crash: Path) -> None:
        setup, data = self._setup, crash.read_bytes()
        for program in (setup.target.argv[0], *setup.sanitizer_builds):
            target = setup.target.alone(setup.harness, program)
            failure = replay(target, data, setup.timeout_ms / 1000 + _START_UP_S)
            if not failure or failure.ending is not ExitKind.CRASHED:
                continue
            place = failure.frames[0].place if failure.frames else ""
            bug = Bug(failure.key, failure.title, place, crash, target.reproduce(str(crash)), 1)
            if known := self.bugs.get(bug.key):
                smallest = bug if len(data) < known.file.stat().st_size else known
                bug = dataclasses.replace(smallest, crashes=known.crashes + 1)
            self.bugs = {**self.bugs, bug.key: bug}
            self.grouped |= {crash}
            return
