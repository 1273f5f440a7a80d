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
from fuzzer.cluster.actor import Keeper
from fuzzer.cluster.calls import Call, Chunk, Entry, Job, Reply
from fuzzer.cluster.deploy import pack
from fuzzer.cluster.log import Log
from fuzzer.cluster.release import explain
from fuzzer.engine.campaign.stats import add_tallies
from fuzzer.engine.messages import Finding, Notice, Order, Plugin, Progress, Report, Suspect, digest
from fuzzer.engine.worker import Assignment

# Each worker is called this often, but all of them together no more than so many times a second.
_INTERVAL_S, _CALLS_A_SECOND = 0.2, 500
_STEP_S = 0.05
_SILENCE_S = 10.0  # after which a worker is taken to be cut off
_FAILURES = 3  # after which a worker is not started again on its node
_SETTLE_S = 2.0  # the number of workers is announced once it has held this long

Exchange = Callable[[Call, Sequence[Chunk]], "ray.ObjectRef[Reply]"]


@dataclass(eq=False)
class _Seat:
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
    suspects: dict[bytes, Suspect] = field(default_factory=dict)  # reported and not yet settled

    @property
    def retired(self) -> bool:
        return self.failures >= _FAILURES


def place_keeper() -> Exchange:
    actor = ray.remote(Keeper).options(num_cpus=1, max_restarts=-1, scheduling_strategy="SPREAD").remote()
    return lambda call, chunks: actor.exchange.remote(call, *chunks)  # type: ignore[attr-defined]


class RayPool:
    """The cluster's `Workers`. Its actors end with this process, however that ends."""

    def __init__(
        self,
        assignments: Sequence[Assignment],
        shipped: Sequence[Path] = (),
        place: Callable[[], Exchange] = place_keeper,
    ) -> None:
        self.error: Exception | None = None
        self._execution_limit = assignments[0].settings.executions
        self._seats = [_Seat(number, one.random_seed, place()) for number, one in enumerate(assignments)]
        self._parcel, brief = pack(assignments[0], shipped)
        self._brief = ray.put(brief)
        self._interval_s = max(_INTERVAL_S, len(self._seats) / _CALLS_A_SECOND)
        self._log = Log(self._interval_s / 2)
        self._tickets = itertools.count()
        self._open: dict[ray.ObjectRef[Reply], _Seat] = {}
        self._lead: _Seat | None = None
        self._stopping = False
        self._failure: Exception | None = None
        self._failed_at = 0.0
        self._census, self._announced, self._counted_at = (0, 0), (-1, -1), time.monotonic() + _SILENCE_S

    @property
    def running(self) -> bool:
        return not self._stopping or any(seat.present and seat.working for seat in self._seats)

    def send(self, order: Order, but: int | None = None) -> None:
        library = order.library.read_bytes() if isinstance(order, Plugin) else b""
        # Until a seat confirms its job, what it reports is the work of an earlier one.
        source = None if but is None else self._seats[but]
        ticket = source.job.ticket if source and source.job and source.working else None
        self._log.append(Entry(order, ticket, library=library))

    def tell_lead(self, order: Order) -> None:
        self._log.append(Entry(order, for_lead=True))

    def stop(self) -> None:
        self._stopping = True

    def close(self) -> None:
        self._seats.clear()  # an actor ends with its last handle

    def receive(self, timeout_s: float) -> Iterator[tuple[int, Report]]:
        self._call_those_due()
        wait_s = min(timeout_s, _STEP_S)
        ready = (
            ray.wait(list(self._open), num_returns=len(self._open), timeout=wait_s)[0] if self._open else []
        )
        if not ready and not self._open:
            time.sleep(wait_s)
        for result in ready:
            seat = self._open.pop(result)
            yield from ((seat.number, report) for report in self._take(seat, result))
        yield from self._review()

    def _call_those_due(self) -> None:
        now, waiting = time.monotonic(), {seat: result for result, seat in self._open.items()}
        for seat in self._seats:
            if seat in waiting:
                late = seat.present and not seat.patient and now - seat.call_at > _SILENCE_S
                if late and not ray.wait([waiting[seat]], timeout=0)[0]:  # or else it is we who are late
                    self._lose(seat)
            elif now >= seat.call_at + (_STEP_S if self._stopping else self._interval_s):
                job = None if seat.working or self._stopping else seat.job
                chunks = self._log.read(seat.offset) if seat.job and not self._stopping else []
                seat.call_at, seat.patient = now, bool(job)
                self._open[seat.exchange(Call(seat.receipt, job, seat.offset, self._stopping), chunks)] = seat

    def _lose(self, seat: _Seat) -> None:
        """It may yet come back, with all that it has found since."""
        seat.present = False
        self._hand_over(seat)

    def _hand_over(self, seat: _Seat) -> None:
        while seat.suspects:
            self.tell_lead(seat.suspects.popitem()[1])
        if self._lead is seat:
            self._lead = None

    def _take(self, seat: _Seat, result: "ray.ObjectRef[Reply]") -> Iterator[Report]:
        try:
            reply = ray.get(result)
        except RayError as error:
            # Ray restarts an actor that died with its node, but not one that could not be made.
            if isinstance(error, RayTaskError) or (
                isinstance(error, ActorDiedError) and error.actor_init_failed
            ):
                yield from self._fail(seat, UsageError(explain(error)))
            else:
                self._lose(seat)
            return
        if reply.ticket is None and not seat.present:  # a new actor, perhaps on a better node
            seat.failures = 0
        seat.present, seat.node = True, reply.node
        for report in reply.reports:
            if isinstance(report, Suspect):
                seat.suspects[digest(report.data)] = report
            elif isinstance(report, Finding):
                seat.suspects.pop(report.suspect, None)
            yield report
        seat.receipt = reply.receipt
        if reply.ticket is None:
            self._hand_over(seat)
            seat.job, seat.working = None, False
        elif seat.job and reply.ticket == seat.job.ticket:
            seat.working, seat.offset = True, reply.offset
            if reply.progress:
                seat.latest = _continued(seat.earlier, reply.progress)
                yield seat.latest
            if reply.ended and reply.error:
                yield from self._fail(seat, reply.error)
            elif reply.ended:  # as it was told to, or having done all the executions that were asked for
                seat.job, seat.working = None, False
                self._hand_over(seat)

    def _fail(self, seat: _Seat, error: Exception) -> Iterator[Report]:
        if seat.retired:
            return
        seat.job, seat.working = None, False
        seat.failures += _FAILURES if isinstance(error, UsageError) else 1
        self._hand_over(seat)
        text = f"node {seat.node}: {error}" if seat.node else f"a node: {error}"
        self._failure = UsageError(text) if isinstance(error, UsageError) else RunError(text)
        self._failed_at = time.monotonic()
        if not all(other.retired for other in self._seats):
            yield Notice(text + ("; that worker is left out" if seat.retired else ""))

    def _is_hopeless(self) -> bool:
        """One bad node does not end the campaign, and it may be the first to answer."""
        if not any(seat.retired for seat in self._seats):
            return False
        others = [seat for seat in self._seats if not seat.retired]
        never_placed = all(not seat.node for seat in others)
        return not others or (never_placed and time.monotonic() > self._failed_at + _SILENCE_S)

    def _review(self) -> Iterator[tuple[int, Report]]:
        """Start the workers that are missing, and make sure that one leads."""
        limit, seats = self._execution_limit, self._seats
        if limit is not None and any(seat.latest.leads and seat.latest.started for seat in seats):
            self._stopping |= sum(seat.latest.executions for seat in seats) >= limit
        if not self._stopping and self._is_hopeless():
            self.error, self._stopping = self._failure, True
        if self._stopping:
            return
        usable = [seat for seat in seats if seat.present and not seat.retired]
        # Leading takes a restart, so it goes to one that has nothing to lose if there is any.
        self._lead = self._lead or min(usable, key=lambda seat: seat.working, default=None)
        for seat in usable:
            if not seat.job or seat.job.leads != (seat is self._lead):
                ticket = next(self._tickets)
                random_seed = seat.random_seed + (ticket if seat.latest.executions else 0)
                seat.job = Job(ticket, seat is self._lead, random_seed, self._parcel, self._brief)
                seat.working, seat.offset, seat.earlier = False, 0, seat.latest
        working = [seat.node for seat in usable if seat.working]
        if (census := (len(working), len(set(working)))) != self._census:
            self._census, self._counted_at = census, time.monotonic()
        elif census != self._announced and time.monotonic() > self._counted_at + _SETTLE_S:
            self._announced = census
            rest = "; Ray places the rest when cores are free" if not all(s.present for s in seats) else ""
            nodes = f"{census[1]} node" + "s" * (census[1] != 1)
            yield 0, Notice(f"cluster: {census[0]} of {len(seats)} workers run, on {nodes}{rest}", once=False)


def _continued(earlier: Progress, progress: Progress) -> Progress:
    if not earlier.executions:
        return progress
    return dataclasses.replace(
        progress,
        executions=earlier.executions + progress.executions,
        edges=max(earlier.edges, progress.edges),
        visits=earlier.visits + progress.visits,
        crashes=earlier.crashes + progress.crashes,
        plugins=add_tallies((earlier, progress)),
    )
