"""Grouping a campaign's findings into bugs, in the background, so that the campaign never waits."""

import queue
import threading
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.findings.groups import Sighting, group, review
from fuzzer.findings.replayer import Replayer, Verdict
from fuzzer.findings.reviews import Review, is_suspect
from fuzzer.output.layout import Setup
from fuzzer.target.command import ExitKind


@dataclass(frozen=True)
class Bug:
    key: str
    title: str
    place: str
    file: Path  # the smallest of its crashes
    reproduce: str
    crashes: int
    earlier_inputs: int = 0  # that must run before it, in the same process
    came_back: bool = False  # after a build in which it was fixed
    review: Review | None = None  # if only model-written harnesses show it

    @classmethod
    def of(cls, members: list[Sighting]) -> "Bug":
        best = members[0]
        failure, earlier = best.failure, len(list(best.sequence.iterdir())) - 1 if best.sequence else 0
        count, came_back = len({one.path for one in members}), any(one.came_back for one in members)
        named = failure.key, failure.title, failure.place
        return cls(*named, best.path, best.reproduce, count, earlier, came_back, review(members))


class LiveTriage:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._replayer = setup, Replayer(self._complain)
        self.problem = ""  # why the last replay that failed did
        self._waiting: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._closed = False
        self._added = self._done = 0
        # Replaced, never changed, so that the campaign's thread may read them at any time.
        self.verdicts: dict[Path, Verdict] = {}
        self._failures: list[list[Sighting]] = []
        self.exits: list[list[Sighting]] = []

    # A review may arrive at any time, and turn a suspect into a bug.

    @property
    def bugs(self) -> list[list[Sighting]]:
        return [members for members in self._failures if not is_suspect(review(members))]

    @property
    def suspects(self) -> list[list[Sighting]]:
        return [members for members in self._failures if is_suspect(review(members))]

    def _complain(self, text: str) -> None:
        self.problem = text

    @property
    def pending(self) -> int:
        return self._added - self._done

    def add(self, finding: Path) -> None:
        self._added += 1
        self._waiting.put(finding)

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
        while (finding := self._waiting.get()) and not self._closed:
            try:
                self._group(finding)
            except (RunError, OSError) as error:
                self.problem = f"crashes cannot be grouped into bugs: {error}"
            self._done += 1

    def _group(self, finding: Path) -> None:
        verdicts = {**self.verdicts, finding: self._replayer.judge(finding, self._setup)}
        groups = group(sighting for verdict in verdicts.values() for sighting in verdict.sightings)
        self.exits = [members for members in groups if members[0].failure.ending is ExitKind.EXITED]
        self._failures = [members for members in groups if members[0].failure.ending is not ExitKind.EXITED]
        self.verdicts = verdicts
