"""The argument and the result of the one method by which the driver deals with a worker's actor.

Either may be lost, so a repeated call does no harm, and a report is sent until it is acknowledged.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from fuzzer.engine.messages import FromWorker, Progress, ToWorker

if TYPE_CHECKING:
    import ray

    from fuzzer.cluster.bundle import Bundle
    from fuzzer.engine.worker import WorkerConfig


# Entries, pickled one after another. Ray fetches one that is in its store before the actor is called.
Chunk: TypeAlias = "bytes | ray.ObjectRef[bytes]"


@dataclass(frozen=True)
class RemoteWorkerConfig:
    """What every worker of a campaign starts from."""

    config: "WorkerConfig"  # with paths as `Bundler` gave them
    modules: tuple[str, ...]  # what the target loads on the driver before its first input
    module_sizes: tuple[int, ...]


@dataclass(frozen=True)
class Job:
    ticket: int  # new for each start of a worker
    is_main: bool
    random_seed: int
    bundle: "Bundle"
    remote: "ray.ObjectRef[RemoteWorkerConfig]"


@dataclass(frozen=True, slots=True)
class Entry:
    """One message in the campaign's log, which every worker reads from its beginning."""

    message: ToWorker
    but: int | None = None  # a ticket
    for_main: bool = False
    library: bytes = b""  # a plugin's


@dataclass(frozen=True, slots=True)
class Call:
    acknowledged: str = ""  # the `receipt` of the last reply whose reports are in the output folder
    job: Job | None = None  # replaces any worker that runs
    offset: int = 0  # in the log, of the chunks that come with this call
    stop: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    node: str
    receipt: str
    ticket: int | None = None  # None from an actor that Ray has just started, or started again
    offset: int = 0  # how many chunks of the log it has
    reports: list[FromWorker] = field(default_factory=list)
    progress: Progress | None = None
    ended: bool = False
    error: Exception | None = None
