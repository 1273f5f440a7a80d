"""Asking a model during a campaign, in batches and in the background: no request ever waits for it."""

import collections
import functools
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fuzzer.base.text import Notify
from fuzzer.bridge import prompts
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Outcome, Result, Task
from fuzzer.rest.exploration.explorers import by_depth
from fuzzer.rest.exploration.session import Move, Session
from fuzzer.rest.generation import payloads
from fuzzer.rest.generation.generator import UNIQUE_MARK, Style
from fuzzer.rest.generation.payloads import BadAnswer
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step, unique_name
from fuzzer.rest.http.wire import Values
from fuzzer.rest.settings import Explorer, Strategy
from fuzzer.rest.spec.operations import Operation, Spec

Plan = list[tuple[Operation, Values]]
_PAYLOAD_BATCH, _PAYLOAD_COUNT = 20, 3
_STUCK_BATCH = 40
_MOST_PLANS = 60
_HELPERS_SHOWN = 120
_MOST_FAILURES = 3  # In a row; then the model is asked no more.


def check_plans(tree: Any, operations: Mapping[str, Operation], longest: int) -> list[Plan]:
    if not isinstance(tree, list) or not all(isinstance(plan, list) and plan for plan in tree):
        raise BadAnswer("expected a list of plans, each a list of steps")
    plans = []
    for plan in tree[:_MOST_PLANS]:
        if len(plan) > longest:
            raise BadAnswer(f"a plan has {len(plan)} steps; the limit is {longest}")
        steps = []
        for step in plan:
            key = step.get("operation") if isinstance(step, dict) else None
            if not isinstance(key, str) or key not in operations:
                raise BadAnswer(f"each step needs an `operation` from the lists; {json.dumps(key)} is none")
            values = {location: value for location, value in step.items() if location != "operation"}
            steps.append((operations[key], payloads.check_values(operations[key], values)))
        plans.append(steps)
    return plans


@dataclass
class _Question:
    """One line of questions; at most one of each is open at a time."""

    next_task: Callable[[], tuple[Task, Callable[[Any], Any]] | None]
    take: Callable[[Any], None]
    open: tuple[Future[Result], Callable[[Any], Any]] | None = None


class ModelPlanner:
    def __init__(self, bridge: Bridge, spec: Spec, session: Session, masker: Masker, notify: Notify) -> None:
        settings = session.settings
        write_payloads, guide = settings.strategy is Strategy.LLM, settings.explorer is Explorer.LLM_GUIDED
        self._bridge = bridge
        self._spec = spec
        self._session = session
        self._masker = masker
        self._notify = notify
        self._longest = settings.max_sequence_length
        self._workers = ThreadPoolExecutor(2)
        self._questions = [
            *([_Question(self._payload_task, self._take_payloads)] if write_payloads else ()),
            *([_Question(self._plan_task, self._take_plans)] if guide else ()),
        ]
        self._lacking = [operation for operation in by_depth(session) if payloads.takes_values(operation)]
        self._plans: collections.deque[Plan] = collections.deque()
        self._asked_about: set[Operation] = set()
        self._rounds = 0
        self._failures = 0
        self._playing = False
        self.counts = dict.fromkeys(
            ("answers", "payloads", "plans_run", "operations_first_reached_by_plans"), 0
        )

    def close(self) -> None:
        self._bridge.close()
        self._workers.shutdown(wait=False, cancel_futures=True)

    def attend(self) -> None:
        """Take the answers that have come, put the next questions, and run the plans that wait."""
        if self._playing:
            return
        for question in self._questions:
            if question.open and question.open[0].done():
                self._receive(question, question.open[0].result(), question.open[1])
                question.open = None
            if not question.open and self._failures < _MOST_FAILURES and (asked := question.next_task()):
                task, check = asked
                question.open = (
                    self._workers.submit(self._bridge.solve, task, payloads.trial(check), self._on_state),
                    check,
                )
        self._playing = True
        while self._plans:
            self._run(self._plans.popleft())
        self._playing = False

    def _on_state(self, state: str) -> None:
        if state.startswith("waiting for an answer"):
            self._notify(state)

    def _receive(self, question: _Question, result: Result, check: Callable[[Any], Any]) -> None:
        if result.candidate is not None:
            self._failures = 0
            self.counts["answers"] += 1
            question.take(check(payloads.read_answer(result.candidate)))
            return
        self._failures += _MOST_FAILURES if result.outcome is Outcome.OVER_BUDGET else 1
        rest = "; going on without the model" if self._failures >= _MOST_FAILURES else ""
        self._notify(f"model: {result.outcome.value}: {result.reason}{rest}")

    def _payload_task(self) -> tuple[Task, Callable[[Any], Any]] | None:
        batch, self._lacking = self._lacking[:_PAYLOAD_BATCH], self._lacking[_PAYLOAD_BATCH:]
        if not batch:
            return None
        check = functools.partial(payloads.check_payloads, operations={op.key: op for op in batch})
        return payloads.payload_task(self._spec.title, batch, _PAYLOAD_COUNT), check

    def _take_payloads(self, answer: payloads.Payloads) -> None:
        for key, entries in answer.items():
            self._session.payloads[self._spec.operations[key]] = entries
            self.counts["payloads"] += len(entries)

    def _plan_task(self) -> tuple[Task, Callable[[Any], Any]] | None:
        session = self._session
        # Until every operation has had a turn, those that fail mostly lack what is about to be made.
        if session.moves < 1.5 * len(self._spec.operations) or session.moves % 16:
            return None
        stuck = [op for op in session.refusals if op not in session.working and op not in self._asked_about]
        if not stuck:
            return None

        def blocked(operation: Operation) -> int:
            """Operations that wait for what this one would create."""
            kinds = [kind for kind in session.graph.kinds.values() if operation in kind.creators[:1]]
            return sum(session.graph.kind_of(other) in kinds for other in stuck)

        batch = sorted(stuck, key=lambda op: (not session.is_ready(op), -blocked(op), op.safe))[:_STUCK_BATCH]
        self._asked_about.update(batch)
        self._rounds += 1
        helpers = [
            op for op in by_depth(session) if op in session.working and op.method in ("POST", "PUT", "PATCH")
        ]
        prompt = prompts.render(
            "planner",
            __file__,
            title=self._spec.title,
            stuck=self._masker.text("\n".join(map(self._describe_stuck, batch))),
            working="\n".join(
                payloads.describe(operation, brief=True) for operation in helpers[:_HELPERS_SHOWN]
            ),
            longest=self._longest,
        )
        task = Task(
            "rest-plans",
            f"round-{self._rounds}",
            f"Plans for {len(batch)} operations",
            prompt,
            (payloads.ANSWER,),
        )
        return task, functools.partial(check_plans, operations=self._spec.operations, longest=self._longest)

    def _describe_stuck(self, operation: Operation) -> str:
        step, said = self._session.refusals[operation]
        return f"{payloads.describe(operation)}\n  last reply: {step.reply.status} {said[:160]}"

    def _take_plans(self, plans: list[Plan]) -> None:
        self._plans += plans

    def _run(self, plan: Plan) -> None:
        session = self._session
        name, working = unique_name(session.rng), len(session.working)
        done: list[Step] = []
        near = None
        for operation, values in plan:
            values = json.loads(json.dumps(values).replace(UNIQUE_MARK, name))
            draft = session.play(
                Move(operation, Style.PROVEN, payload=values, near=near, related=tuple(done))
            )
            if draft and draft.step.reply.ok:
                done.append(draft.step)
                near = draft.resource or near
        self.counts["plans_run"] += 1
        self.counts["operations_first_reached_by_plans"] += len(session.working) - working
