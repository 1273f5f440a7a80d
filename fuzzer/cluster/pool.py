"""A campaign's workers as Ray actors. Ray places and restarts them; this keeps each one up to date."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from fuzzer.base.errors import RunError, UsageError
from fuzzer.cluster.actor import WorkerActor
from fuzzer.cluster.calls import Call, Chunk, Entry, Job, Reply
from fuzzer.cluster.deploy import pack
from fuzzer.cluster.log import Log
from fuzzer.cluster.release import explain
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.stats import add_tallies
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import (
    Finding,
    FromWorker,
    Notice,
    PendingCrash,
    Plugin,
    Progress,
    ToWorker,
    digest,
)
from fuzzer.engine.worker import WorkerConfig

# Each worker is called this often, but all of them together no more than so many times a second.
_INTERVAL_S, _CALLS_A_SECOND = 0.2, 500
_STEP_S = 0.05
_SILENCE_S = 10.0  # after which a worker is taken to be cut off
_FAILURES = 3  # after which a worker is not started again on its node
_SETTLE_S = 2.0  # the number of workers is announced once it has held this long

Exchange = Callable[[Call, Sequence[Chunk]], "ray.ObjectRef[Reply]"]


@dataclass(eq=False)
class _WorkerSlot:
    """One actor, and the worker that it should be keeping."""

    number: int
    random_seed: int
    exchange: Exchange
    node: str = ""
    call_at: float = 0.0  # when the last call was made
    patient: bool = False  # the open call may wait for a node or for files, so its silence means nothing
    present: bool = False
    receipt: str = ""
    job: Job | None = None
    working: bool = False  # it has confirmed `job`, which has not ended
    offset: int = 0
    failures: int = 0
    earlier: Progress = field(default_factory=Progress)  # the totals of its earlier jobs
    latest: Progress = field(default_factory=Progress)  # with those added
    pending_crashes: dict[bytes, PendingCrash] = field(default_factory=dict)  # reported and not yet settled

    @property
    def retired(self) -> bool:
        return self.failures >= _FAILURES


def place_actor(cores: int = 1) -> Exchange:
    actor = (
        ray.remote(WorkerActor)
        .options(num_cpus=cores, max_restarts=-1, scheduling_strategy="SPREAD")
        .remote()
    )
    return lambda call, chunks: actor.exchange.remote(call, *chunks)  # type: ignore[attr-defined]


class RayPool:
    """The cluster's `WorkerPool`. Its actors end with this process, however that ends."""

    def __init__(
        self, configs: Sequence[WorkerConfig], shipped: Sequence[Path], place: Callable[[], Exchange]
    ) -> None:
        self.error: Exception | None = None
        self._execution_limit = configs[0].settings.executions
        self._slots = [_WorkerSlot(number, one.random_seed, place()) for number, one in enumerate(configs)]
        self._bundle, remote = pack(configs[0], shipped)
        self._remote = ray.put(remote)
        self._interval_s = max(_INTERVAL_S, len(self._slots) / _CALLS_A_SECOND)
        self._log = Log(self._interval_s / 2)
        self._tickets = itertools.count()
        self._open: dict[ray.ObjectRef[Reply], _WorkerSlot] = {}
        self._main: _WorkerSlot | None = None
        self._stopping = False
        self._failure: Exception | None = None
        self._failed_at = 0.0
        self._census, self._announced, self._counted_at = (0, 0), (-1, -1), time.monotonic() + _SILENCE_S

    @property
    def running(self) -> bool:
        return not self._stopping or any(slot.present and slot.working for slot in self._slots)

    def send(self, message: ToWorker, but: int | None = None) -> None:
        library = message.library.read_bytes() if isinstance(message, Plugin) else b""
        # Until a slot confirms its job, what it reports is the work of an earlier one.
        source = None if but is None else self._slots[but]
        ticket = source.job.ticket if source and source.job and source.working else None
        self._log.append(Entry(message, ticket, library=library))

    def send_to_main(self, message: ToWorker) -> None:
        self._log.append(Entry(message, for_main=True))

    def stop(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._slots.clear()  # an actor ends with its last handle

    def receive(self, timeout_s: float) -> Iterator[tuple[int, FromWorker]]:
        self._call_those_due()
        wait_s = min(timeout_s, _STEP_S)
        ready = (
            ray.wait(list(self._open), num_returns=len(self._open), timeout=wait_s)[0] if self._open else []
        )
        if not ready and not self._open:
            time.sleep(wait_s)
        for result in ready:
            slot = self._open.pop(result)
            yield from ((slot.number, report) for report in self._take(slot, result))
        yield from self._review()

    def _call_those_due(self) -> None:
        now, waiting = time.monotonic(), {slot: result for result, slot in self._open.items()}
        for slot in self._slots:
            if slot in waiting:
                late = slot.present and not slot.patient and now - slot.call_at > _SILENCE_S
                if late and not ray.wait([waiting[slot]], timeout=0)[0]:  # or else it is we who are late
                    self._lose(slot)
            elif now >= slot.call_at + (_STEP_S if self._stopping else self._interval_s):
                job = None if slot.working or self._stopping else slot.job
                chunks = self._log.read(slot.offset) if slot.job and not self._stopping else []
                slot.call_at, slot.patient = now, bool(job)
                self._open[slot.exchange(Call(slot.receipt, job, slot.offset, self._stopping), chunks)] = slot

    def _lose(self, slot: _WorkerSlot) -> None:
        """It may yet come back, with all that it has found since."""
        slot.present = False
        self._hand_over(slot)

    def _hand_over(self, slot: _WorkerSlot) -> None:
        while slot.pending_crashes:
            self.send_to_main(slot.pending_crashes.popitem()[1])
        if self._main is slot:
            self._main = None

    def _take(self, slot: _WorkerSlot, result: "ray.ObjectRef[Reply]") -> Iterator[FromWorker]:
        try:
            reply = ray.get(result)
        except RayError as error:
            # Ray restarts an actor that died with its node, but not one that could not be made.
            if isinstance(error, RayTaskError) or (
                isinstance(error, ActorDiedError) and error.actor_init_failed
            ):
                yield from self._fail(slot, UsageError(explain(error)))
            else:
                self._lose(slot)
            return
        if reply.ticket is None and not slot.present:  # a new actor, perhaps on a better node
            slot.failures = 0
        slot.present, slot.node = True, reply.node
        for report in reply.reports:
            if isinstance(report, PendingCrash):
                slot.pending_crashes[digest(report.data)] = report
            elif isinstance(report, Finding):
                slot.pending_crashes.pop(report.pending, None)
            yield report
        slot.receipt = reply.receipt
        if reply.ticket is None:
            self._hand_over(slot)
            slot.job, slot.working = None, False
        elif slot.job and reply.ticket == slot.job.ticket:
            slot.working, slot.offset = True, reply.offset
            if reply.progress:
                slot.latest = _continued(slot.earlier, reply.progress)
                yield slot.latest
            if reply.ended and reply.error:
                yield from self._fail(slot, reply.error)
            elif reply.ended:  # as it was told to, or having done all the executions that were asked for
                slot.job, slot.working = None, False
                self._hand_over(slot)

    def _fail(self, slot: _WorkerSlot, error: Exception) -> Iterator[FromWorker]:
        if slot.retired:
            return
        slot.job, slot.working = None, False
        slot.failures += _FAILURES if isinstance(error, UsageError) else 1
        self._hand_over(slot)
        text = f"node {slot.node}: {error}" if slot.node else f"a node: {error}"
        self._failure = UsageError(text) if isinstance(error, UsageError) else RunError(text)
        self._failed_at = time.monotonic()
        if not all(other.retired for other in self._slots):
            yield Notice(text + ("; that worker is left out" if slot.retired else ""))

    def _is_hopeless(self) -> bool:
        """Whether no worker can run. One bad node is not enough, even if it is the first to answer."""
        if not any(slot.retired for slot in self._slots):
            return False
        others = [slot for slot in self._slots if not slot.retired]
        never_placed = all(not slot.node for slot in others)
        return not others or (never_placed and time.monotonic() > self._failed_at + _SILENCE_S)

    def _review(self) -> Iterator[tuple[int, FromWorker]]:
        """Start the workers that are missing, and make sure that one is the main worker."""
        limit, slots = self._execution_limit, self._slots
        if limit is not None and any(slot.latest.is_main and slot.latest.started for slot in slots):
            self._stopping |= sum(slot.latest.executions for slot in slots) >= limit
        if not self._stopping and self._is_hopeless():
            self.error, self._stopping = self._failure, True
        if self._stopping:
            return
        usable = [slot for slot in slots if slot.present and not slot.retired]
        # Becoming the main worker takes a restart, so prefer one that is not working yet.
        self._main = self._main or min(usable, key=lambda slot: slot.working, default=None)
        for slot in usable:
            if not slot.job or slot.job.is_main != (slot is self._main):
                ticket = next(self._tickets)
                random_seed = slot.random_seed + (ticket if slot.latest.executions else 0)
                slot.job = Job(ticket, slot is self._main, random_seed, self._bundle, self._remote)
                slot.working, slot.offset, slot.earlier = False, 0, slot.latest
        working = [slot.node for slot in usable if slot.working]
        if (census := (len(working), len(set(working)))) != self._census:
            self._census, self._counted_at = census, time.monotonic()
        elif census != self._announced and time.monotonic() > self._counted_at + _SETTLE_S:
            self._announced = census
            rest = "; Ray places the rest when cores are free" if not all(s.present for s in slots) else ""
            nodes = f"{census[1]} node" + "s" * (census[1] != 1)
            yield 0, Notice(f"cluster: {census[0]} of {len(slots)} workers run, on {nodes}{rest}", once=False)


@dataclass
class Cluster(Extension):
    """Runs a campaign's workers on the cluster that is connected."""

    shipped: Sequence[Path] = ()
    place: Callable[[], Exchange] = field(default=place_actor)

    def start(self, campaign: Campaign) -> None:
        campaign.start_workers = lambda configs: RayPool(configs, self.shipped, self.place)


def _continued(earlier: Progress, progress: Progress) -> Progress:
    if not earlier.executions:
        return progress
    return dataclasses.replace(
        progress,
        executions=earlier.executions + progress.executions,
        edges=max(earlier.edges, progress.edges),
        visits=earlier.visits + progress.visits,
        plugins=add_tallies((earlier, progress)),
    )
