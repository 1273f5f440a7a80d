"""The pipeline's settings, and the files that its stages hand on."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeVar

import pydantic

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import Notify
from fuzzer.hardening import state
from fuzzer.hardening.agents import Agents, Rejected
from fuzzer.hardening.loop import Settings

Parsed = TypeVar("Parsed")


class Variant(enum.Enum):
    FULL = "full"
    NO_RETRIEVAL = "no-retrieval"
    NO_ORACLE = "no-oracle"
    BARE = "bare"


@dataclass(frozen=True)
class Job:
    settings: Settings
    mechanisms: tuple[str, ...]
    variant: Variant
    agents: Agents | None
    notify: Notify
    docs: Path | None = None
    sources: tuple[Path, ...] = ()
    build_command: str | None = None
    trial: int | None = None  # Its number, if the audit is one of several that will be compared.

    @property
    def out(self) -> Path:
        return self.settings.out

    @property
    def model(self) -> Agents:
        assert self.agents is not None, "checked by plan()"
        return self.agents

    def skip(self, what: str) -> None:
        """One request brought nothing. If none can, the stage stops rather than save a partial result."""
        if self.model.exhausted:
            raise RunError(f"{what}: {self.model.failure}; mend that, and run the same command again")
        self.notify(f"{what}: left out ({self.model.failure})")


class StageFile(state.Stored):
    file: ClassVar[str]
    stage: ClassVar[str]
    made_from: str  # The hash of what the stage read.


class Drawn(pydantic.BaseModel):
    id: str = pydantic.Field(pattern=r"^[a-z-]+\.[a-z0-9-]{1,60}$")
    statement: str = pydantic.Field(min_length=10, max_length=1000)
    isas: list[str] = []
    quote: str = ""
    cited: str = ""
    keywords: list[str] = []


class Invariants(StageFile):
    file, stage = "invariants.json", "invariants"
    invariants: list[Drawn]


class Example(pydantic.BaseModel):
    source: str
    hidden_flags: tuple[str, ...] = ()


class Frozen(pydantic.BaseModel):
    invariant: Drawn
    sha256: str = ""  # Of checkers/ID.py; empty for a built-in checker.
    holds: Example | None = None
    broken: Example | None = None


class Checkers(StageFile):
    file, stage = "checkers.json", "checkers"
    checkers: list[Frozen]


class Site(pydantic.BaseModel):
    path: str
    function: str


class Mapped(StageFile):
    file, stage = "map.json", "map"
    sites: dict[str, list[Site]]


class Probes(StageFile):
    file, stage = "probes.json", "probes"
    names: dict[str, list[str]]


File = TypeVar("File", bound=StageFile)


def read(job: Job, kind: type[File]) -> tuple[File, str]:
    """An earlier stage's file, and its hash."""
    path = job.out / kind.file
    if not path.exists():
        raise UsageError(f"{path}: missing; run --stage {kind.stage} first")
    return state.load(path, kind), state.sha256(path.read_bytes())


def is_current(job: Job, kind: type[StageFile], *made_from: str) -> bool:
    """Whether the stage has already run on inputs with one of these hashes. Its file is never replaced."""
    path = job.out / kind.file
    if not path.exists():
        return False
    if state.load(path, kind).made_from not in made_from:
        raise UsageError(f"{path}: made from other inputs; move it away to redo the stage, or use a new -o")
    job.notify(f"{kind.stage}: keeping {path}")
    return True


def write(job: Job, record: StageFile) -> None:
    state.save(job.out / record.file, record)
    job.notify(f"{record.stage}: wrote {job.out / record.file}")


def parse(text: str, shape: pydantic.TypeAdapter[Parsed]) -> Parsed:
    """A model's JSON."""
    try:
        return shape.validate_json(text)
    except pydantic.ValidationError as problem:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in problem.errors()[:5])
        raise Rejected("The JSON is not as asked: " + "; ".join(faults)) from None
