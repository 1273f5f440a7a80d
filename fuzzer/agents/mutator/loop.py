"""The agent loop: pick hard branches, ask about them, validate the answers, and load those that pass.

All of it happens in background threads, so the campaign never waits for a model.
"""

import contextlib
import functools
import queue
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

from fuzzer.agents.mutator import ranking
from fuzzer.agents.mutator.branch_analyzer import BranchAnalyzer, BranchSamples, own_copy
from fuzzer.agents.mutator.prompt import KIND, build_task
from fuzzer.agents.mutator.submit import keep_proven, place_of
from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Outcome, Result, Verdict
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import FrontierSnapshot, Origin, SyncInput
from fuzzer.engine.stages.plugins import STAGE_PREFIX
from fuzzer.mutators import store
from fuzzer.mutators.build import CompileError, compile_plugin
from fuzzer.output.frontier_file import Blocker
from fuzzer.output.request_log import RequestLog
from fuzzer.target.sources import Sources

_RANKING_SHARE, _LONGEST_REST_S = 0.03, 45.0  # ranking takes that share of the time, or rests that long
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 15.0, 900.0
_UNRECORDED_SHOWN = 3
# A function's other branches are likely to go the way that the first did.
_SAME_FUNCTION_WORTH = 0.3


class MutatorAgent(Extension):
    """It checks the bridge when the campaign starts, and closes it at the end.

    A project's agents share one bridge, and `asked`, the ids of the branches that any has asked about.
    The project then checks the bridge and closes it.
    """

    def __init__(self, bridge: Bridge, asked: set[str] | None = None) -> None:
        self._bridge, self._owns_bridge = bridge, asked is None
        self._asked = set() if asked is None else asked
        self._pending_messages: queue.SimpleQueue[SyncInput | str] = queue.SimpleQueue()  # for `poll`
        self._analyzer: BranchAnalyzer | None = None
        self._analyzer_lock = threading.Lock()
        self._chooser = threading.Thread(daemon=True)
        self._open: dict[Blocker, threading.Thread] = {}
        self._asked_in: Counter[tuple[str, str]] = Counter()
        self._choose_at, self._pause_s = 0.0, _FIRST_PAUSE_S
        self._closing = False

    def start(self, campaign: Campaign) -> None:
        settings, self._setup = campaign.settings, campaign.setup
        self._out, self._scratch = settings.out, campaign.output.scratch / "analyzer"
        self._sandbox, self._sources = Sandbox(settings.sandbox), Sources(settings.sources)
        self._sandbox.check()
        own_copy(settings.target)  # refuses now what would fail at the first stall
        self._scratch.mkdir()
        self.requests = RequestLog(campaign.output.folder)
        self._earlier_edges = {request.id: request.edges for request in self.requests.all()}
        self._asked |= {request.id for request in self.requests.all() if request.settled}
        if self._owns_bridge:
            self._bridge.check(campaign.notify)

    def poll(self, campaign: Campaign) -> None:
        tallies = campaign.stats.plugins()
        for request in self.requests.all():
            if tally := tallies.get(request.mutator):
                self.requests.update(request.id, edges=self._earlier_edges.get(request.id, 0) + tally.edges)
        pending = [self._pending_messages.get() for _ in range(self._pending_messages.qsize())]
        if pending:  # as there always is after a mutator has been stored
            campaign.load_new_plugins()
        for message in pending:
            campaign.notify(message) if isinstance(message, str) else campaign.offer(message)

    def headline(self) -> str:
        spent, edges = self._bridge.spent, sum(request.edges for request in self.requests.all())
        rate = f", {edges / spent.usd:,.0f} a dollar" if spent.usd else ""
        waiting = "" if self.requests.all() else "; no branch has stalled yet"
        return f"agent {self._bridge.settings.agent}: {spent}; +{edges:,} edges{rate}{waiting}"

    def close(self) -> None:
        self._closing = True
        if self._owns_bridge:
            self._bridge.close()
        for thread in (self._chooser, *self._open.values()):
            if thread.is_alive():
                thread.join()
        with self._analyzer_lock:
            if self._analyzer:
                self._analyzer.close()

    def on_frontier(self, campaign: Campaign, snapshot: FrontierSnapshot) -> None:
        """Open requests for the best hard branches, if there is room for any."""
        if campaign.stop_reason or self._chooser.is_alive() or time.monotonic() < self._choose_at:
            return
        self._open = {blocker: thread for blocker, thread in self._open.items() if thread.is_alive()}
        # A request about a switch lists all of its untaken cases, so it stands for them all.
        done = {blocker.branch for blocker in snapshot.blockers if blocker.id in self._asked}
        unasked = [blocker for blocker in snapshot.blockers if blocker.branch not in done]
        unasked = ranking.wanted_first(unasked, {line.branch for line in snapshot.wanted_lines})
        if any(blocker.hard for blocker in unasked) and len(self._open) < self._bridge.parallel:
            saved = list(campaign.output.queue.paths)
            self._chooser = self._background(lambda: self._choose(unasked, snapshot, saved))

    def _background(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except CancelledError:
                pass
            except (RunError, OSError) as error:
                self._pending_messages.put(f"the agent's work failed, and fuzzing goes on: {error}")
                self._pause()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _pause(self) -> None:
        self._choose_at = max(self._choose_at, time.monotonic() + self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    @contextlib.contextmanager
    def _analyzing(self) -> Iterator[BranchAnalyzer]:
        with self._analyzer_lock:
            if self._closing:
                raise CancelledError
            self._analyzer = self._analyzer or BranchAnalyzer(self._setup, self._scratch, self._sandbox)
            yield self._analyzer

    def _leave_out_unrecorded(self, unasked: list[Blocker]) -> list[Blocker]:
        recorded = {blocker.id for blocker in unasked if self._bridge.has_answer(KIND, blocker.id)}
        shown = sum(request.state == Outcome.NO_RECORDING.value for request in self.requests.all())
        for blocker in [b for b in unasked if b.hard and b.id not in recorded][
            : max(_UNRECORDED_SHOWN - shown, 0)
        ]:
            self._asked.add(blocker.id)
            self.requests.update(blocker.id, place=place_of(blocker), state=Outcome.NO_RECORDING.value)
        return [blocker for blocker in unasked if blocker.id in recorded]

    def _choose(self, unasked: list[Blocker], snapshot: FrontierSnapshot, saved: Sequence[Path]) -> None:
        start, answerable = time.monotonic(), self._leave_out_unrecorded(unasked)
        if not answerable:
            return
        with self._analyzing() as analyzer:
            ranked = ranking.rank(analyzer, answerable, saved)
        rest_s = min((time.monotonic() - start) / _RANKING_SHARE, _LONGEST_REST_S)
        self._choose_at = max(self._choose_at, time.monotonic() + rest_s)
        while len(self._open) < self._bridge.parallel and not self._closing:
            busy = {(blocker.file, blocker.function) for blocker in self._open}
            ranked = [(worth, b) for worth, b in ranked if (b.file, b.function) not in busy]
            if not ranked:
                return
            _, blocker = max(
                ranked, key=lambda e: e[0] * _SAME_FUNCTION_WORTH ** self._asked_in[e[1].file, e[1].function]
            )
            self._asked.add(blocker.id)
            self._asked_in[blocker.file, blocker.function] += 1
            self._open[blocker] = self._background(functools.partial(self._ask, blocker, snapshot, saved))

    def _ask(self, blocker: Blocker, snapshot: FrontierSnapshot, saved: Sequence[Path]) -> None:
        earlier, proven = self.requests.get(blocker.id), store.load_all(self._out)
        with self._analyzing() as analyzer:
            samples = analyzer.samples(blocker, saved)
            task = build_task(analyzer, samples, snapshot, self._sources, earlier, proven)
        self.requests.update(blocker.id, place=place_of(blocker), state="asking", reason="")
        self._pending_messages.put(
            f"stalled at {task.title}, with {blocker.behind:,} instructions behind it: asking the agent"
        )
        result = self._bridge.solve(
            task,
            lambda candidate: self._try(samples, candidate),
            lambda state: self.requests.update(blocker.id, state=state),
        )
        self._record(blocker, result, earlier.usd if earlier else 0.0, earlier.tokens if earlier else 0)

    def _record(
        self, blocker: Blocker, result: Result, earlier_usd: float | None, earlier_tokens: int
    ) -> None:
        self.requests.update(
            blocker.id,
            state=result.outcome.value,
            reason=result.reason,
            attempts=result.attempts,
            usd=None if result.usd is None or earlier_usd is None else result.usd + earlier_usd,
            tokens=result.tokens + earlier_tokens,
            recorded=result.recorded,
        )
        if result.outcome is Outcome.OVER_BUDGET:
            self._choose_at = float("inf")
        elif result.outcome is Outcome.UNAVAILABLE:  # no fault of the branch's
            self._asked.discard(blocker.id)
            self._pause()
        else:
            self._pause_s = _FIRST_PAUSE_S
        if result.outcome is Outcome.ACCEPTED:
            answer = "the recorded answer" if result.recorded else "the answer"
            self._pending_messages.put(
                f"{place_of(blocker)}: {answer} is validated and loaded. {result.reason}"
            )
        elif result.outcome is not Outcome.CANCELLED:
            self._pending_messages.put(str(self.requests.get(blocker.id)))

    def _try(self, samples: BranchSamples, candidate: Candidate) -> Verdict:
        if len(candidate) != 1:
            return Verdict(
                False, "Give either mutator.c or mutator.rs, not both: empty the one that you do not want."
            )
        [(name, code)] = candidate.items()
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            source, library = Path(folder, name), Path(folder, "mutator.so")
            source.write_bytes(code)
            try:
                compile_plugin(source, library, self._sandbox)
            except CompileError as error:
                return Verdict(False, f"It does not compile:\n{error}")
            with self._analyzing() as analyzer:
                validation = analyzer.try_library(library, samples)
            blocker, stage = samples.resolved.blocker, "trial"
            if validation.passed:
                kept = keep_proven(
                    self._out, blocker, source, library, validation, self._bridge.settings.agent
                )
                self.requests.update(blocker.id, mutator=kept.name)
                stage = STAGE_PREFIX + kept.name
        # Even a rejected mutator's crashes are findings.
        for data in (*validation.winners, *validation.crashes):
            self._pending_messages.put(SyncInput(data, Origin(stage)))
        return Verdict(validation.passed, validation.evidence())
