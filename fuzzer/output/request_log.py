"""What became of each request to an agent: OUT/NAME/requests.json."""

import dataclasses
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.records import read_record, write_record
from fuzzer.bridge.task import Outcome
from fuzzer.output.layout import find_instance

_FILE = "requests.json"


@dataclass(frozen=True)
class Request:
    id: str  # for a mutator, of the branch's side; else KIND-KEY
    place: str
    state: str  # an Outcome's value once it has ended
    reason: str = ""
    attempts: int = 0
    usd: float | None = 0.0  # None when the model has no known price
    tokens: int = 0
    recorded: bool = False
    mutator: str = ""
    edges: int = 0  # found by the answer itself, in all runs
    kind: str = "mutator"
    folder: str = ""  # where a generator or a harness is kept, relative to the output folder
    instructions: int = 0  # the uncovered code that it was meant to open
    also: tuple[str, ...] = ()  # the ids of other sides with the same cause
    refused: bool = False  # by the model's vendor

    @property
    def kept(self) -> str:
        return self.mutator or self.folder

    @property
    def needs(self) -> str:
        """For an impossible branch, the task that the agent says would pass it, if any."""
        word = re.match(r"\W*(harness|generator)\W*:", self.reason.lower())
        return word[1] if word and self.state == Outcome.IMPOSSIBLE.value else ""

    @property
    def settled(self) -> bool:
        """Whether it is never asked again."""
        return self.refused or self.state in (Outcome.ACCEPTED.value, Outcome.IMPOSSIBLE.value)

    def __str__(self) -> str:
        parts = [f"{self.kind} for {self.place}: {self.state}" + (" (a recording)" if self.recorded else "")]
        parts += [f"+{self.edges:,} edges"] if self.kept else []
        parts += [f"${self.usd:.2f}"] if self.usd else []
        parts += [" ".join(self.reason.split())[:160]] if self.reason and not self.kept else []
        return ", ".join(parts)


@dataclass(frozen=True)
class _File:
    requests: list[Request]


def _read(path: Path) -> list[Request]:
    remedy = "move it away, and the agent is asked afresh"
    return read_record(path, _File, remedy).requests if path.exists() else []


def read_requests(out: Path) -> list[Request]:
    return _read(find_instance(out) / _FILE)


class RequestLog:
    """Any thread may use it."""

    def __init__(self, instance: Path) -> None:
        self._path = instance / _FILE
        self._lock = threading.Lock()
        self._requests = {request.id: request for request in _read(self._path)}
        for request in self.all():
            if request.state not in [outcome.value for outcome in Outcome]:
                self._requests[request.id] = dataclasses.replace(request, state=Outcome.CANCELLED.value)

    def all(self) -> list[Request]:
        return list(self._requests.values())

    def get(self, request_id: str) -> Request | None:
        return self._requests.get(request_id)

    def update(self, request_id: str, **changes: Any) -> None:
        with self._lock:
            old = self._requests.get(request_id)
            new = dataclasses.replace(old or Request(request_id, "", ""), **changes)
            if new != old:
                self._requests[request_id] = new
                write_record(self._path, dataclasses.asdict(_File(self.all())))
