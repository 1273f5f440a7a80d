"""Conversation logs: one JSON line a step, appended as it happens, with keys hidden."""

import base64
import datetime
import enum
import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.records import FORMAT, parse_record
from fuzzer.bridge.failures import BackendFailure
from fuzzer.bridge.task import Candidate, Outcome, Spent, Task
from fuzzer.bridge.workspace import folder_name

FOLDER = "conversation_logs"
HIDDEN = "[hidden key]"
_TELLING_PREFIX = 20


class Header(pydantic.BaseModel):
    format: int
    kind: str
    key: str
    title: str = ""
    agent: str = ""
    started: str = ""


class Step(enum.StrEnum):
    REQUEST = "request"  # The whole prompt, as the agent saw it.
    AGENT = "agent"  # Which back end takes the task from here on.
    MODEL = "model"  # What the model said.
    TOOL = "tool"  # What it did.
    RESULT = "result"  # What it was told in return.
    USAGE = "usage"
    ERROR = "error"
    ANSWER = "answer"
    VERDICT = "verdict"
    END = "end"


class File(pydantic.BaseModel):
    name: str
    encoding: Literal["text", "base64"] = "text"
    content: str

    @classmethod
    def of(cls, name: str, content: bytes) -> "File":
        try:
            return cls(name=name, content=content.decode())
        except UnicodeDecodeError:
            return cls(name=name, encoding="base64", content=base64.b64encode(content).decode())

    def data(self) -> bytes:
        return self.content.encode() if self.encoding == "text" else base64.b64decode(self.content)

    @pydantic.model_validator(mode="after")
    def _decodes(self) -> "File":
        self.data()
        return self


class Event(pydantic.BaseModel):
    step: str  # A Step, or one that a later release added.
    at_s: float | None = None
    text: str = ""
    files: list[File] = []
    accepted: bool | None = None
    fault: str | None = None
    spent: Spent | None = None
    outcome: Outcome | None = None


def hide(text: str, secrets: Sequence[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
        # A line may have been cut in the middle of a key.
        while len(secret) > _TELLING_PREFIX and (at := text.find(secret[:_TELLING_PREFIX])) >= 0:
            length = max(n for n in range(len(secret)) if text.startswith(secret[:n], at))
            text = text[:at] + HIDDEN + text[at + length :]
    return text.encode(errors="backslashreplace").decode()


class Log:
    """The writing side. One thread at a time uses it."""

    def __init__(self, folder: Path, task: Task, agent: str, secrets: Sequence[str]) -> None:
        self._secrets = secrets
        self._started = time.monotonic()
        self.path = _create(folder, folder_name(task.kind, task.key))
        header = Header(
            format=FORMAT,
            kind=task.kind,
            key=task.key,
            title=hide(task.title, secrets),
            agent=agent,
            started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        )
        self._append(header.model_dump_json())

    def add(
        self,
        step: Step,
        text: str = "",
        *,
        files: Candidate | None = None,
        accepted: bool | None = None,
        fault: BackendFailure | None = None,
        spent: Spent | None = None,
        outcome: Outcome | None = None,
    ) -> None:
        event = Event(
            step=step,
            at_s=round(time.monotonic() - self._started, 2),
            text=hide(text, self._secrets),
            files=[File.of(name, content) for name, content in (files or {}).items()],
            accepted=accepted,
            fault=fault.value if fault else None,
            spent=spent,
            outcome=outcome,
        )
        self._append(event.model_dump_json(exclude_defaults=True))

    def _append(self, line: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")


def _number(path: Path) -> int:
    found = re.match(r"\d+", path.name)
    return int(found[0]) if found else 0


def _create(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1 + max(map(_number, folder.glob("*.jsonl")), default=0)):
        path = folder / f"{number:04}-{name}.jsonl"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError("count() has no end")


@dataclass(frozen=True)
class Attempt:
    files: Candidate
    accepted: bool | None  # None when the run ended during the trial.
    evidence: str


@dataclass(frozen=True)
class Transcript:
    """A log, read back."""

    path: Path
    header: Header
    events: tuple[Event, ...]

    @property
    def number(self) -> int:
        """0 for a log that someone has renamed."""
        return _number(self.path)

    def steps(self, step: Step) -> list[Event]:
        return [event for event in self.events if event.step == step]

    @property
    def end(self) -> Event | None:
        """None while the conversation runs, or if it was killed."""
        return next(iter(self.steps(Step.END)), None)

    @property
    def outcome(self) -> Outcome | None:
        return self.end.outcome if self.end else None

    @property
    def spent(self) -> Spent:
        return sum((event.spent for event in self.steps(Step.USAGE) if event.spent), Spent())

    @property
    def attempts(self) -> list[Attempt]:
        attempts: list[Attempt] = []
        for event in self.events:
            if event.step == Step.ANSWER:
                attempts.append(Attempt({file.name: file.data() for file in event.files}, None, ""))
            elif event.step == Step.VERDICT and attempts:
                attempts[-1] = Attempt(attempts[-1].files, event.accepted, event.text)
        return attempts


def read(path: Path) -> Transcript:
    # A kill or a full disk may have cut the last line short, even inside a character.
    lines = read_text(path, errors="replace").split("\n")
    header: Header | None = None
    events, remedy = [], "it is not a step of a conversation log"
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and header:
                events.append(parse_record(line, Event, f"{path}:{number}", remedy))
            elif line.strip():
                header = parse_record(line, Header, f"{path}:{number}", remedy)
        except UsageError:
            if header is None or number < len(lines):
                raise
    if header is None:
        raise UsageError(f"{path}: not a conversation log; it is empty")
    return Transcript(path, header, tuple(events))


def folder_of(place: Path) -> Path:
    return place / FOLDER if (place / FOLDER).is_dir() else place


def find(place: Path) -> list[Path]:
    """The logs in an output folder or a folder of logs, oldest first, or the one log that `place` names."""
    if place.is_file():
        return [place]
    if not place.is_dir():
        raise UsageError(f"{place}: no such folder; give an output folder or its {FOLDER}")
    paths = (p for p in folder_of(place).glob("[!.]*.jsonl") if p.is_file() and p.stat().st_size)
    return sorted(paths, key=lambda path: (_number(path), path.name))


def read_all(place: Path) -> tuple[list[Transcript], list[str]]:
    """The logs that `find` finds, and what is wrong with those that cannot be read, unless that is all."""
    transcripts, problems = [], []
    for path in find(place):
        try:
            transcripts.append(read(path))
        except UsageError as error:
            problems.append(str(error))
    if problems and not transcripts:
        raise UsageError(problems[0])
    return transcripts, problems
