"""The argument and the result of the one method by which the driver deals with a worker's actor.

Either may be lost, so a repeated call does no harm, and a report is sent until it is acknowledged.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from fuzzer.engine.messages import Order, Progress, Report

if TYPE_CHECKING:
    import ray

    from fuzzer.cluster.bundle import Parcel
    from fuzzer.engine.worker import Assignment


# Entries, pickled one after another. Ray fetches one that is in its store before the actor is called.
Chunk: TypeAlias = "bytes | ray.ObjectRef[bytes]"


@dataclass(frozen=True)
class Brief:
    """What every worker of a campaign starts from."""

    assignment: "Assignment"  # with paths as `Packer` gave them
    modules: tuple[str, ...]  # what the target loads on the driver before its first input
    module_sizes: tuple[int, ...]


@dataclass(frozen=True)
class Job:
    ticket: int  # new for each start of a worker
    leads: bool
    random_seed: int
    parcel: "Parcel"
    brief: "ray.ObjectRef[Brief]"


@dataclass(frozen=True, slots=True)
class Entry:
    """One order in the campaign's log, which every worker reads from its beginning."""

    order: Order
    but: int | None = None  # a ticket
    for_lead: bool = False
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
    reports: list[Report] = field(default_factory=list)
    progress: Progress | None = None
    ended: bool = False
    error: Exception | None = None
