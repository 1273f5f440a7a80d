"""What workers and their campaign tell each other."""

import enum
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.output.frontier_file import Blocker


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=12).digest()


@dataclass(frozen=True, slots=True)
class Origin:
    """How an input came to be: by a stage from a parent, or from a file."""

    stage: str = ""
    parent: bytes = b""  # its digest
    label: str = ""  # AFL++'s words for a file: `orig:NAME` or `sync:NAME,src:N`

    @property
    def is_seed(self) -> bool:
        return self.label.startswith("orig:")


@dataclass(frozen=True, slots=True)
class NoveltyKey:
    """What made an input news to its worker: features, a fault's place and edges, or branches.

    Workers that load libraries in different orders number these differently, so `numbering` names the order.
    """

    numbering: int
    marks: tuple[int, ...]
    distances: tuple[int, ...] = ()  # for branches, one for each mark


class FindingKind(enum.Enum):
    """Each value is the folder for its kind."""

    CRASH = "crashes"
    HANG = "hangs"
    OUT_OF_MEMORY = "ooms"
    UNCONFIRMED = "unconfirmed"


@dataclass(frozen=True, slots=True)
class NewCoverage:
    data: bytes
    origin: Origin
    new_edges: int
    depth: int = 0
    novelty: NoveltyKey | None = None


@dataclass(frozen=True)
class PendingCrash:
    """A crash that is about to be confirmed, and must be on disk first."""

    data: bytes


@dataclass(frozen=True)
class Finding:
    """The verdict on a fault. With no `fault` the input was innocent."""

    fault: FindingKind | None
    data: bytes
    origin: Origin
    suspect: bytes = b""  # the digest of the Suspect that this settles
    signal: int = 0
    stderr: bytes = b""
    history: bytes = b""  # packed: what ran before an unconfirmed crash
    build: str = ""  # the -w build that showed it
    novelty: NoveltyKey | None = None


@dataclass
class PluginTally:
    calls: int = 0
    finds: int = 0
    edges: int = 0
    failure: str = ""


@dataclass(frozen=True)
class Progress:
    started: bool = False  # the seeds have all run
    is_main: bool = False
    executions: int = 0
    edges: int = 0
    total_edges: int = 0
    frontier: int = 0
    stability: float = 1.0
    scheduled: int = 0
    unvisited: int = 0
    unvisited_favoured: int = 0
    visits: int = 0
    current: bytes = b""
    timeout_ms: int = 0
    crashes: int = 0  # every crashing run, not only those saved
    plugins: dict[str, PluginTally] = field(default_factory=dict)


@dataclass(frozen=True)
class FrontierSnapshot:
    blockers: list[Blocker]
    covered: bytes  # a byte for each edge, in the numbering of `modules`
    modules: tuple[str, ...]


@dataclass(frozen=True)
class Notice:
    text: str
    once: bool = True  # the same text is not shown again


@dataclass(frozen=True, slots=True)
class SyncInput:
    """An input for a worker to try. With no origin, a sibling has reported it already."""

    data: bytes
    origin: Origin | None = None
    novelty: NoveltyKey | None = None


@dataclass(frozen=True)
class KnownCrash:
    data: bytes


@dataclass(frozen=True)
class Plugin:
    name: str
    library: Path
    branch: str | None = None  # the side that it was proven on


FromWorker = NewCoverage | PendingCrash | Finding | Progress | FrontierSnapshot | Notice | SyncInput
ToWorker = SyncInput | KnownCrash | PendingCrash | Plugin
