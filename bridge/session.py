"""The bridge itself: hand it a task and a function that tries a candidate."""

import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import Notify
from fuzzer.bridge import backends, log
from fuzzer.bridge.breaker import Breaker
from fuzzer.bridge.budget import Budget, OverBudget
from fuzzer.bridge.conversation import Conversation, Finished, shorten
from fuzzer.bridge.failures import MISCONFIGURED, BackendError, BackendFailure
from fuzzer.bridge.log import Step
from fuzzer.bridge.prices import is_estimated
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Candidate, Outcome, Result, Spent, Task, Verdict

# close() does not wait longer for a caller's trial, which it cannot interrupt.
_CLOSE_WAIT_S = 2.0
_MAX_ERROR = 900
_CHECK = Task("check", "start", "Check that the agent answers", "", ())


def _print_warning(text: str) -> None:
    print(f"fuzzer: warning: {text}", file=sys.stderr)


class Bridge:
    def __init__(self, settings: AgentSettings, out_dir: Path) -> None:
        self.settings = settings
        out_dir = Path(out_dir).absolute()
        self._logs = out_dir / log.FOLDER
        self._budget = Budget(settings, self._logs)
        self._chain = [(backends.create(link, out_dir), Breaker()) for link in settings.chain()]
        self._secrets = [*settings.secrets(), *(key for one, _ in self._chain for key in one.secrets())]
        self._closed = threading.Event()
        self._activity = threading.Condition()
        self._solving: list[int] = []
        self.parallel = self._chain[0][0].parallel
        self._conversation = functools.partial(Conversation, self._budget, self._closed, self._secrets)

    def __enter__(self) -> "Bridge":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def spent(self) -> Spent:
        """By every run into this output folder."""
        return self._budget.spent

    def has_answer(self, kind: str, key: str) -> bool:
        """False only when replay has no recording, and nothing stands behind it."""
        return any(backend.has_answer(kind, key) for backend, _ in self._chain)

    def is_recorded(self, kind: str, key: str) -> bool:
        """Whether a recording answers it, at no cost."""
        return any(backend.recorded and backend.has_answer(kind, key) for backend, _ in self._chain)

    def check(self, warn: Notify = _print_warning) -> None:
        """Raise UsageError or RunError unless the agent works. A paid back end makes one tiny call.

        `warn` is told where requests go, of a price that is not known, a cap already reached, and a back end
        that is down while another can stand in.
        """
        warnings, down = [], []
        for backend, breaker in self._chain:
            try:
                backend.check(self._conversation(_CHECK, lambda _: Verdict(False, "")))
            except OverBudget as error:
                warnings.append(f"agent {backend.name} will not be asked: {error}")
            except Finished:
                return
            except BackendError as error:
                message = self._explain(backend, error)
                if error.fault in MISCONFIGURED or error.fault is BackendFailure.REQUEST:
                    raise UsageError(message) from None
                warnings.append(message)
                if (
                    error.fault is not BackendFailure.RATE_LIMIT
                ):  # A rate limit shows that the key and URL are right.
                    down.append(message)
                    breaker.failed(for_certain=True)
            if backend.destination:
                warnings.append(f"agent {backend.name}: requests and source go to {backend.destination}")
            if backend.priced and is_estimated(backend.model, backend.settings.price):
                warnings.append(
                    f"agent {backend.name}: its price is not known, so a high one is assumed; "
                    "give the real one with --agent-price IN,OUT"
                )
            if not backend.priced:
                warnings.append(
                    f"agent {backend.name}: no price is known, so --max-usd cannot hold it; the caps are "
                    f"{self.settings.max_tokens:,} tokens and {self.settings.max_calls} calls; "
                    "give a price with --agent-price IN,OUT"
                )
        if len(down) == len(self._chain):
            raise RunError("\n".join(down))
        for warning in warnings:
            warn(warning)

    def solve(
        self,
        task: Task,
        try_candidate: Callable[[Candidate], Verdict],
        on_state: Callable[[str], None] | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> Result:
        """Block until the task has an outcome. The callbacks run in the calling thread.

        `on_line` gets the reply of mini's model as it arrives.

        Several threads may call this at once. What `try_candidate` raises passes through.
        """
        with self._activity:
            self._solving.append(threading.get_ident())
        try:
            with self._activity:  # Keeps the numbers of the logs apart.
                record = log.Log(self._logs, task, self._chain[0][0].name, self._secrets)
            conversation = self._conversation(task, try_candidate, on_state, record, on_line)
            end, recorded = self._ask_in_turn(conversation)
            reason = conversation.hide(end.reason)
            record.add(Step.END, reason, outcome=end.outcome)
            conversation.state(end.outcome.value)
            return Result(
                end.outcome,
                end.candidate,
                reason,
                conversation.attempts,
                conversation.spent.usd,
                conversation.spent.tokens,
                recorded,
                record.path,
                conversation.refused,
            )
        finally:
            with self._activity:
                self._solving.remove(threading.get_ident())
                self._activity.notify_all()

    def close(self) -> None:
        """Make every `solve` return CANCELLED, and end the programs that they started."""
        self._closed.set()
        with self._activity:
            self._activity.wait_for(lambda: set(self._solving) <= {threading.get_ident()}, _CLOSE_WAIT_S)

    def _ask_in_turn(self, conversation: Conversation) -> tuple[Finished, bool]:
        """Go down the chain until a back end takes the task to its end; say whether that was a recording."""
        end: Finished | None = None
        for backend, breaker in self._chain:
            if breaker.stopped:
                end = end or Finished(Outcome.UNAVAILABLE, breaker.stopped)
                continue
            # The last back end does not rest: passing it over would leave nobody.
            if backend is not self._chain[-1][0] and not breaker.allows():
                conversation.note(Step.AGENT, f"{backend.name} is passed over after its recent failures")
                end = end or Finished(Outcome.UNAVAILABLE, f"agent {backend.name} keeps failing")
                continue
            conversation.note(Step.AGENT, backend.name)
            try:
                conversation.pause()
                backend.solve(conversation)
            except Finished as finished:
                if finished.outcome is not Outcome.NO_RECORDING:
                    breaker.worked()
                    return finished, backend.recorded
                end = end or finished  # Why a live agent failed matters more.
            except OverBudget as error:
                end = Finished(Outcome.OVER_BUDGET, str(error))  # A free back end may stand behind this one.
            except BackendError as error:
                conversation.note_error(error)
                reason = self._explain(backend, error)
                if error.fault is BackendFailure.DECLINED:
                    conversation.refused = True
                    breaker.refused(reason)
                elif error.fault is BackendFailure.SPEND_CAP:
                    breaker.stopped = reason
                elif error.fault is not BackendFailure.REQUEST:  # That one is about this task alone.
                    breaker.failed(for_certain=error.fault in MISCONFIGURED)
                is_about_task = conversation.refused or error.fault is BackendFailure.REQUEST
                end = Finished(Outcome.FAILED if is_about_task else Outcome.UNAVAILABLE, reason)
        assert end is not None
        return end, False

    def _explain(self, backend: backends.Backend, error: BackendError) -> str:
        return shorten(log.hide(f"agent {backend.name}: {error}", self._secrets), _MAX_ERROR)
