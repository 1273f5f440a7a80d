"""What a run stores, and the only thing through which its steps and agents talk to one another."""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import pydantic

from fuzzer.base.files import claim_folder, write_atomic
from fuzzer.base.records import FORMAT, read_record
from fuzzer.hardening.generator import Program
from fuzzer.hardening.verdicts import LABELS

STATE_FILE = "hardening.json"


class Stored(pydantic.BaseModel):
    format: int = FORMAT


class Tally(pydantic.BaseModel):
    """One cell of the report: how often each label came up, with one example of each."""

    counts: dict[str, int] = {}
    examples: dict[str, str] = {}

    @property
    def label(self) -> str:
        return min(self.counts, key=LABELS.index, default="not run")


class Finding(pydantic.BaseModel):
    invariant: str
    toolchain: str
    compiler: str
    standing: str
    flags: tuple[str, ...]
    source: str
    evidence: str
    origin: str
    program: int
    reduced_by: tuple[str, ...] = ()
    # Set once the reduced program has failed again, from a fresh build.
    confirmed: bool = False
    # False until the reducer has had its turn; a resumed run takes it up.
    settled: bool = False
    advice: str = ""
    folder: str = ""
    function: str = ""  # Where the failure is, if the checker says.
    judged_by: str = ""  # The hash of the checkers that confirmed it. Others must confirm it again.

    @property
    def kind(self) -> str:
        """Its invariant, as the names of files and SARIF's rules have it."""
        return self.invariant.replace(".", "-")

    @property
    def key(self) -> str:
        """Its ID, which stays the same from run to run."""
        return sha256(f"{self.invariant}@{self.toolchain}")[:12]


class Note(pydantic.BaseModel):
    """What an agent wrote, and the revision of the state that it had read."""

    revision: int
    text: str


class State(Stored):
    inputs: dict[str, str]  # A name for each thing that the results depend on, and its hash.
    seed: int
    revision: int = 0
    programs: int = 0
    cursor: int = 0  # The index of the invariant whose turn it is.
    spent: int = 0  # Programs of that turn so far.
    sweeps: int = 0
    seconds: float = 0
    compilers: dict[str, str] = {}
    matrix: dict[str, dict[str, Tally]] = {}
    features: dict[str, set[str]] = {}
    corpus: dict[str, list[Program]] = {}
    guidance: dict[str, Note] = {}
    findings: list[Finding] = []

    def defects(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.standing == "defect" and finding.confirmed]


Record = TypeVar("Record", bound=Stored)


def sha256(content: bytes | str) -> str:
    return hashlib.sha256(
        content.encode(errors="replace") if isinstance(content, str) else content
    ).hexdigest()


def load(path: Path, kind: type[Record]) -> Record:
    return read_record(path, kind, "mend it, or choose a new output folder")


def save(path: Path, record: Stored) -> None:
    write_atomic(path, record.model_dump_json(indent=1) + "\n")


def locked(out: Path) -> ExitStack:
    """Creates the folder and keeps other runs out of it."""
    return claim_folder(out, f"{out}: another run is using it; wait for it, or choose another with -o")
