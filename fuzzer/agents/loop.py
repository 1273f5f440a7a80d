"""One campaign's agent loop: notice a stall, diagnose it, ask for the remedy that fits, and count its gain.

All of it happens in background threads, so the campaign never waits for a model.
"""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from fuzzer.agents.analyzer import own_copy
from fuzzer.agents.choice import Experience, Kind, Option, choose
from fuzzer.agents.context import Context, Remedy
from fuzzer.agents.diagnosis import Branch, Diagnoser, Diagnosis
from fuzzer.agents.generator.remedy import GeneratorRemedy
from fuzzer.agents.harness import review
from fuzzer.agents.harness.relink import Relink
from fuzzer.agents.harness.remedy import HarnessRemedy
from fuzzer.agents.influence import Decider, Influence
from fuzzer.agents.mutator.remedy import MutatorRemedy
from fuzzer.agents.stall import StallWatch
from fuzzer.agents.symbols import exported_functions
from fuzzer.base.errors import RunError, UsageError
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Outcome, Result
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import FrontierSnapshot, NewCoverage
from fuzzer.engine.stages.plugins import STAGE_PREFIX
from fuzzer.findings import groups
from fuzzer.findings.reviews import is_dismissed
from fuzzer.output.request_log import Request
from fuzzer.output.written import generator_stage

_DIAGNOSING_SHARE, _LONGEST_REST_S = 0.03, 45.0  # diagnosing takes that share of the time, or rests that long
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 15.0, 900.0
_PATIENCE_S = 600.0  # after that long, an unanswered request no longer holds others back
_HARNESS_TRIAL_S = 20.0  # a new harness must start and take in the queue before it can be said to stall
_CLOSING_S = 3.0  # a trial that takes longer is abandoned, and its sandbox ends with us
_UNRECORDED_SHOWN = 3
# A function's other branches are likely to go the way that the first did.
_SAME_FUNCTION_WORTH = 0.3


@dataclass
class Shared:
    """What the loops of one run's harnesses have in common."""

    bridge: Bridge
    kinds: frozenset[Kind]
    loops: list["AgentLoop"] = field(default_factory=list)  # those that have started
    edges: set[int] = field(default_factory=set)  # by their shared numbers
    functions_run: set[str] = field(default_factory=set)
    stall: StallWatch = field(default_factory=StallWatch)  # of all harnesses together
    choosing: threading.Lock = field(default_factory=threading.Lock)

    def requests(self) -> list[Request]:
        return [request for loop in self.loops for request in loop.context.requests.all()]


@dataclass(frozen=True)
class _Open:
    option: Option | None  # None for a review
    thread: threading.Thread
    since: float


class AgentLoop(Extension):
    """With `may_widen`, it may ask for harnesses. One that `owns_bridge` checks and closes the bridge."""

    def __init__(self, shared: Shared, may_widen: bool, owns_bridge: bool) -> None:
        self._shared, self._bridge, self._owns_bridge = shared, shared.bridge, owns_bridge
        self._kinds = shared.kinds - (set() if may_widen else {Kind.HARNESS})
        self._chooser = threading.Thread(daemon=True)
        self.open: dict[str, _Open] = {}
        self.asked: set[str] = set()  # the ids of requests, and of the sides that they stand for
        self._stall, self._has_hard, self._known_stalls = StallWatch(), False, 0
        self._diagnoser: Diagnoser | None = None
        self._relink: Relink | None = None
        self._choose_at = self._paused_until = 0.0
        self._pause_s = _FIRST_PAUSE_S

    def start(self, campaign: Campaign) -> None:
        self.context = context = Context(campaign, self._bridge.settings.agent)
        context.sandbox.check()
        own_copy(campaign.settings.target)  # refuses now what would fail at the first stall
        for request in context.requests.all():
            self.asked |= {request.id, *request.also} if request.settled else set()
            if request.mutator:
                context.credits[STAGE_PREFIX + request.mutator] = request.id
            elif request.kind == Kind.GENERATOR and request.folder:
                context.credits[generator_stage(request.folder.rpartition("/")[2])] = request.id
        if self._owns_bridge:
            self._bridge.check(campaign.notify)
        self._shared.loops.append(self)

    def on_find(self, campaign: Campaign, find: NewCoverage) -> None:
        requests = self.context.requests
        if find.new_edges and (request := requests.get(self.context.credits.get(find.origin.stage, ""))):
            requests.update(request.id, edges=request.edges + find.new_edges)

    def on_edges(self, campaign: Campaign, numbers: list[int]) -> None:
        self.context.edges.update(numbers)
        self._shared.edges.update(numbers)
        self._count_harness_gains()

    def _count_harness_gains(self) -> None:
        """A harness has gained the edges that none before it has, less those of its own requests."""
        loops = list(self._shared.loops)
        for loop in loops:
            for request in loop.context.requests.all():
                if request.kind == Kind.HARNESS and request.folder:
                    folder = str((loop.context.settings.out / request.folder).absolute())
                    own = [one for one in loops if one._written_in == folder]
                    before = loops[: loops.index(own[0])] if own else []
                    edges = (
                        set[int]()
                        .union(*(one.context.edges for one in own))
                        .difference(*(one.context.edges for one in before))
                    )
                    later = sum(other.edges for one in own for other in one.context.requests.all())
                    if edges:
                        loop.context.requests.update(request.id, edges=max(len(edges) - later, 0))

    @property
    def _written_in(self) -> str:
        written = self.context.setup.target.written
        return written.folder if written else ""

    def poll(self, campaign: Campaign) -> None:
        outbox = self.context.outbox
        if pending := [outbox.get() for _ in range(outbox.qsize())]:  # as after a mutator has been stored
            campaign.load_new_plugins()
        for message in pending:
            campaign.notify(message) if isinstance(message, str) else campaign.offer(message)
        for name in [name for name, one in list(self.open.items()) if not one.thread.is_alive()]:
            del self.open[name]
        if campaign.stop_reason or time.monotonic() < self._paused_until:
            return
        if self._written_in:
            self._review(campaign.triage.suspects)
        if hasattr(self.context, "snapshot"):
            self._choose_if_due()

    def close(self) -> None:
        self.context.cancel()
        if self._owns_bridge:
            self._bridge.close()
        deadline = time.monotonic() + _CLOSING_S
        for thread in (self._chooser, *(one.thread for one in list(self.open.values()))):
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        self.context.close()

    def on_frontier(self, campaign: Campaign, snapshot: FrontierSnapshot) -> None:
        self.context.snapshot = snapshot
        if snapshot.without_graph and Kind.HARNESS in self._kinds:
            self._kinds -= {Kind.HARNESS}
            campaign.notify("no wider harness can be asked for: only a graph shows what this one cannot call")
        self._has_hard = any(blocker.hard and blocker.id not in self.asked for blocker in snapshot.blockers)

    def _choose_if_due(self) -> None:
        self._stall.note(len(self.context.edges))
        self._shared.stall.note(len(self._shared.edges))
        stalls = self._stall.is_stalled + self._shared.stall.is_stalled
        # An earlier diagnosis, as for a hard branch, must not delay the one for a stall that follows.
        is_due = time.monotonic() >= self._choose_at or stalls > self._known_stalls
        if is_due and not self._chooser.is_alive() and self._room() and (self._has_hard or stalls):
            self._known_stalls, self._chooser = stalls, self._background(self._choose)

    def _all_open(self) -> list[_Open]:
        return [
            one for loop in self._shared.loops for one in list(loop.open.values()) if one.thread.is_alive()
        ]

    def _room(self) -> int:
        return max(self._bridge.parallel - len(self._all_open()), 0)

    def _background(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except CancelledError:
                pass
            except (RunError, OSError) as error:
                self.context.outbox.put(f"the agent's work failed, and fuzzing goes on: {error}")
                self._pause()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _pause(self) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _diagnose(self) -> Diagnosis:
        context, shared = self.context, self._shared
        if self._diagnoser is None and Kind.HARNESS in self._kinds and context.setup.harness:
            try:
                self._relink = Relink(context.setup.target)
            except UsageError as error:
                self._kinds -= {Kind.HARNESS}
                context.outbox.put(f"no wider harness can be asked for: {error}")
        given_up = [one for one in shared.requests() if one.state == Outcome.IMPOSSIBLE.value]
        impossible = {side: one.needs for one in given_up for side in (one.id, *one.also)}
        with context.analyzing() as analyzer:
            for data in dict.fromkeys(blocker.input for blocker in context.snapshot.blockers):
                if context.snapshot.modules != tuple(analyzer.executor.graph.paths):  # inputs load libraries
                    analyzer.executor.all_edges(data)
            if self._diagnoser is None:
                archives = map(exported_functions, self._relink.archives if self._relink else ())
                sizes = {name: size for functions in archives for name, size in functions.items()}
                self._diagnoser = Diagnoser(analyzer, context.setup.harness, sizes)
            known = shared.edges.copy(), shared.functions_run, impossible
            return self._diagnoser.diagnose(
                context.snapshot, context.queue, context.covered(analyzer), *known
            )

    def _mutator_options(self, diagnosis: Diagnosis) -> dict[Option, Branch]:
        snapshot, bridge, options = self.context.snapshot, self._bridge, {}
        asked = {one for loop in self._shared.loops for one in loop.asked.copy()}
        done = {blocker.branch for blocker in snapshot.blockers if blocker.id in asked}
        tried = {one.id for one in self._shared.requests()} & asked
        functions = [(one.file, one.function) for one in snapshot.blockers if one.id in tried]
        wanted = {line.branch for line in snapshot.wanted_lines}
        # A recording costs nothing, so it is tried whatever the diagnosis says.
        recorded = [one for one in snapshot.blockers if bridge.is_recorded(Kind.MUTATOR, one.id)]
        for branch in (*(Branch([one], Influence(Decider.INPUT)) for one in recorded), *diagnosis.branches):
            if (lead := branch.sides[0]).branch in done:
                continue
            done.add(lead.branch)
            worth = round(
                branch.instructions * _SAME_FUNCTION_WORTH ** functions.count((lead.file, lead.function))
            )
            is_urgent = bridge.is_recorded(Kind.MUTATOR, lead.id) or any(
                side.id in wanted for side in branch.sides
            )
            options[Option(Kind.MUTATOR, lead.id, worth, lead.hard, is_urgent)] = branch
        return options

    def _round_option(self, kind: Kind, instructions: int) -> Option | None:
        """The next round of generators or harnesses, unless one is under way or the agent has given up."""
        earlier = [one for one in self.context.requests.all() if one.kind == kind]
        ended = [one for one in earlier if one.settled or one.id in self.asked]
        # Harnesses of a project would all be asked to reach the same code.
        under_way = self._all_open() if kind is Kind.HARNESS else list(self.open.values())
        if (
            kind not in self._kinds
            or any(one.option and one.option.kind is kind for one in under_way)
            or any(
                one.refused or one.state in (Outcome.IMPOSSIBLE.value, Outcome.NO_RECORDING.value)
                for one in ended
            )
        ):
            return None
        keys = (f"{self.context.settings.name}-{number}" for number in itertools.count(1))
        key = next(one for one in keys if f"{kind}-{one}" not in self.asked)
        stall = self._shared.stall if kind is Kind.HARNESS else self._stall
        return Option(kind, key, instructions, stall.is_stalled, self._bridge.is_recorded(kind, key))

    def _choose(self) -> None:
        context, start = self.context, time.monotonic()
        diagnosis = self._diagnose()
        rest_s = min((time.monotonic() - start) / _DIAGNOSING_SHARE, _LONGEST_REST_S)
        self._choose_at = time.monotonic() + max(rest_s, 1)
        with self._shared.choosing:
            branches = self._mutator_options(diagnosis) if Kind.MUTATOR in self._kinds else {}
            generator = self._round_option(Kind.GENERATOR, diagnosis.behind_input)
            harness = self._round_option(Kind.HARNESS, diagnosis.beyond_harness)
            pending = [
                one.option
                for one in list(self.open.values())
                if one.option and start - one.since < _PATIENCE_S
            ]
            options = [*branches, *filter(None, (generator, harness))]
            own = context.requests.all()  # another harness's generators may have had another format
            known = [one for one in self._shared.requests() if one.kind != Kind.GENERATOR or one in own]
            experience, busy = Experience(known), set()
            for option in choose(options, pending, experience, diagnosis.covered_instructions):
                remedy: Remedy
                also: tuple[str, ...] = ()
                if branch := branches.get(option):
                    if (function := (branch.sides[0].file, branch.sides[0].function)) in busy:
                        continue
                    busy.add(function)
                    remedy, also = MutatorRemedy(context, branch), tuple(side.id for side in branch.sides[1:])
                elif option is generator:
                    remedy = GeneratorRemedy(context, option, diagnosis)
                else:
                    remedy = HarnessRemedy(
                        context,
                        option,
                        diagnosis,
                        self._relink,
                        self._shared.edges,
                        self._shared.functions_run,
                    )
                if not self._bridge.has_answer(option.kind, option.key):
                    self._note_unrecorded(option, remedy.place)
                elif self._room():
                    facts = {"kind": option.kind.value, "instructions": option.instructions, "also": also}
                    context.requests.update(option.id, place=remedy.place, state="asking", **facts)
                    self._open(option.id, option, remedy, also)

    def _note_unrecorded(self, option: Option, place: str) -> None:
        requests, state = self.context.requests, Outcome.NO_RECORDING.value
        self.asked.add(option.id)
        if (
            option.kind is not Kind.MUTATOR
            or sum(one.state == state for one in requests.all()) < _UNRECORDED_SHOWN
        ):
            requests.update(option.id, place=place, state=state, kind=option.kind.value)

    def _review(self, suspects: list[list[groups.Sighting]]) -> None:
        """One at a time, whatever else is open: a review decides whether there is a bug."""
        for members in suspects:
            name = f"{review.KIND}-{members[0].failure.key}"
            if any(one.option is None for one in self.open.values()):
                return
            if name in self.asked or is_dismissed(groups.review(members)):
                continue
            with contextlib.suppress(OSError):  # if the user's own harness fails on it too, that settles it
                for loop in self._shared.loops:
                    loop.context.offer(
                        [members[0].path.read_bytes()] * (not loop._written_in), "written-harness"
                    )
            remedy = review.ReviewRemedy(self.context, members[0])
            self.context.requests.update(name, place=remedy.place, state="asking", kind=review.KIND)
            self._open(name, None, remedy)

    def _open(self, name: str, option: Option | None, remedy: Remedy, also: tuple[str, ...] = ()) -> None:
        self.asked |= {name, *also}
        thread = self._background(functools.partial(self._ask, name, option, remedy))
        self.open[name] = _Open(option, thread, time.monotonic())

    def _ask(self, name: str, option: Option | None, remedy: Remedy) -> None:
        context = self.context
        try:
            task = remedy.task()
        except BaseException:
            context.requests.update(name, state=Outcome.CANCELLED.value)
            raise
        if not task.source_dirs and not self._bridge.is_recorded(task.kind, task.key):
            context.outbox.put(
                "warning: no source was found, so the agent is asked without it; add --source DIR"
            )
        at_stake = f", with {option.instructions:,} instructions at stake" if option else ""
        context.outbox.put(f"asking the agent for a {task.kind}: {task.title}{at_stake}")
        result = self._bridge.solve(
            task, remedy.judge, lambda state: context.requests.update(name, state=state)
        )
        self._record(name, result)

    def _record(self, name: str, result: Result) -> None:
        requests = self.context.requests
        earlier = requests.get(name)
        assert earlier
        requests.update(
            name,
            state=result.outcome.value,
            reason=result.reason,
            attempts=result.attempts,
            usd=None if result.usd is None or earlier.usd is None else result.usd + earlier.usd,
            tokens=result.tokens + earlier.tokens,
            recorded=result.recorded,
            refused=result.refused,
        )
        if result.outcome is Outcome.OVER_BUDGET:
            self._paused_until = float("inf")
        elif result.outcome is Outcome.UNAVAILABLE:  # no fault of the task's
            self.asked -= {name, *earlier.also}
            self._pause()
        else:
            self._pause_s, self._choose_at = _FIRST_PAUSE_S, 0.0
        if result.outcome is Outcome.ACCEPTED:
            if earlier.kind == Kind.HARNESS:
                self._shared.stall.restart(_HARNESS_TRIAL_S)
            elif earlier.kind != review.KIND:
                self._stall.restart()
            answer = f"the recorded {earlier.kind}" if result.recorded else f"the {earlier.kind}"
            summary = result.reason.partition("\n")[0]
            self.context.outbox.put(f"{earlier.place}: {answer} is accepted. {summary}")
        elif result.refused:
            self.context.outbox.put(f"{earlier.kind} for {earlier.place}: {result.reason}")
        elif result.outcome is not Outcome.CANCELLED:
            self.context.outbox.put(str(requests.get(name)))
