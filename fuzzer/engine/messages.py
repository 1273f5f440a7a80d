"""What workers and their campaign tell each other. Every message is pickled."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fuzzer.coverage.wanted import LineOutcome
from fuzzer.output.frontier_file import Blocker
from fuzzer.output.layout import FindingKind
from fuzzer.target.features import Features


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
    """The features that were new to a worker. The campaign drops a report if others had them all first."""

    numbering: int  # features can be compared only between workers with the same `Executor.numbering`
    features: list[Features]


@dataclass(frozen=True, slots=True)
class NewCoverage:
    """An input for the queue."""

    data: bytes
    origin: Origin
    new_edges: int
    depth: int = 0
    novelty: NoveltyKey | None = None


@dataclass(frozen=True)
class PendingCrash:
    """A crash that is about to be confirmed. It goes to disk first, so that a kill cannot lose it."""

    data: bytes


@dataclass(frozen=True)
class Finding:
    """The verdict on an input that failed. With no `kind`, it did not fail again and is not saved."""

    kind: FindingKind | None
    data: bytes
    origin: Origin
    pending: bytes = b""  # the digest of the PendingCrash that this settles
    signal: int = 0
    sequence: bytes = b""  # packed: if it does not fail alone, the inputs to run in one process
    earlier_inputs: int = 0  # how many had to run before it, which may be more than `sequence` has
    build: int | None = None  # the number of the -w build that showed it
    # It is saved if either of these is new to the campaign, or if it has neither.
    signature: str = ""
    novelty: NoveltyKey | None = None


@dataclass
class PluginTally:
    calls: int = 0
    finds: int = 0
    edges: int = 0
    failure: str = ""


@dataclass(frozen=True)
class Checks:
    """What every input is checked for."""

    mode: str  # harness, persistent, snapshot or fork
    sanitizers: tuple[str, ...]
    leaks: bool
    sanitizers_on_finds: tuple[str, ...]  # those of the -w builds


@dataclass(frozen=True)
class Progress:
    started: bool = False  # the seeds have all run
    is_main: bool = False
    executions: int = 0
    seed_executions: int = 0  # those that it had made once the seeds had run
    features: int = 0
    peak_mb: int = 0
    outgrew_memory: bool = False  # over many inputs, none of which is to blame
    slowest_s: float = 0.0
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
    plugins: dict[str, PluginTally] = field(default_factory=dict)
    checks: Checks | None = None  # None until the target has started
    warnings: tuple[str, ...] = ()  # why it may be unable to find bugs


@dataclass(frozen=True)
class FrontierSnapshot:
    blockers: list[Blocker]
    covered: bytes  # a byte for each edge, in the numbering of `modules`
    modules: tuple[str, ...]
    near_faults: tuple[bytes, ...] = ()  # the inputs with the smallest fault distances
    wanted_lines: tuple[LineOutcome, ...] = ()
    without_graph: tuple[str, ...] = ()  # those of `modules` that have no control-flow graph


@dataclass(frozen=True)
class NewEdges:
    """For a project, which must know if another harness had them first."""

    numbers: list[int]


@dataclass(frozen=True)
class Turn:
    """A project gives a campaign's workers cores, or takes them away."""

    runs: bool
    cores: tuple[int, ...] = ()  # empty if they are not to be pinned


@dataclass(frozen=True)
class Notice:
    text: str
    once: bool = True  # the same text is not shown again


@dataclass(frozen=True, slots=True)
class SyncInput:
    """An input for a worker to try. It has no origin if another worker has reported it already."""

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
    branch: str | None = None  # the side that it was validated on


FromWorker = (
    NewCoverage | PendingCrash | Finding | Progress | FrontierSnapshot | Notice | SyncInput | NewEdges
)
ToWorker = SyncInput | KnownCrash | PendingCrash | Plugin | Turn


class Channel(Protocol):
    """A worker's connection to its campaign."""

    stop: memoryview  # one byte, not 0 once the worker should stop

    def send(self, message: FromWorker) -> None: ...

    def receive(self) -> ToWorker | None:
        """Does not wait."""
