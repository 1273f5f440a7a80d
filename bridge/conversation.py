"""One task on its way through a back end: attempts, spending and the log. Every back end works through it."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from fuzzer.bridge import prompts, workspace
from fuzzer.bridge.budget import Budget, Grant
from fuzzer.bridge.failures import BackendError
from fuzzer.bridge.log import Log, Step, hide
from fuzzer.bridge.prices import Price
from fuzzer.bridge.task import Candidate, Outcome, Spent, Task, Verdict

_MAX_EVIDENCE = 20_000
_MAX_REASON = 2000


class Finished(Exception):
    """Ends a conversation from any depth."""

    def __init__(self, outcome: Outcome, reason: str, candidate: Candidate | None = None) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.reason = reason
        self.candidate = candidate


def shorten(text: str, limit: int) -> str:
    """Keeps both ends: a compiler's first error and a program's last words matter most."""
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 3) :]}"


@dataclasses.dataclass
class Conversation:
    budget: Budget
    closed: threading.Event
    _secrets: Sequence[str] = dataclasses.field(repr=False)
    task: Task
    _try_candidate: Callable[[Candidate], Verdict]
    _on_state: Callable[[str], None] | None = None
    _log: Log | None = None
    _on_line: Callable[[str], None] | None = None
    attempts: int = 0
    spent: Spent = dataclasses.field(default_factory=Spent)
    last: Verdict | None = None
    refused: bool = False
    _state: str = ""
    _unfinished_line: str = ""

    def hide(self, text: str) -> str:
        return hide(text, self._secrets)

    def note(self, step: Step, text: str) -> None:
        if self._log:
            self._log.add(step, text)

    def note_error(self, error: BackendError) -> None:
        if self._log:
            self._log.add(Step.ERROR, shorten(self.hide(error.detail), _MAX_REASON), fault=error.fault)

    def state(self, text: str) -> None:
        if self._on_state and text != self._state:
            self._state = text
            self._on_state(self.hide(text))

    def stream(self, text: str) -> None:
        """Show the model's reply by whole lines, so that no key is cut in two and escapes hiding."""
        if self._on_line and text:
            # A file comes as a tool's argument, in JSON.
            *lines, self._unfinished_line = re.split(r"\n|(?<!\\)\\n", self._unfinished_line + text)
            for line in filter(str.strip, lines):
                self._on_line(self.hide(line))

    def pause(self, seconds: float = 0) -> None:
        """Wait, or end the conversation as soon as the bridge is closed."""
        if self.closed.wait(seconds):
            raise Finished(Outcome.CANCELLED, "the run ended before an answer was accepted")

    def back_off(self, error: BackendError, seconds: float) -> None:
        self.note_error(error)
        self.state(f"{error.fault.value}; asking again in {seconds:.0f} s")
        self.pause(seconds)

    def request(self, agent: str) -> str:
        """The task's prompt, then how to answer through this kind of agent."""
        sources = [path.resolve() for path in self.task.source_dirs]
        left = self.task.max_attempts - self.attempts
        text = self.hide(prompts.render("request", task=self.task, agent=agent, sources=sources, left=left))
        self.note(Step.REQUEST, text)
        return text

    @contextlib.contextmanager
    def paying(self, input_tokens: int, output_tokens: int, price: Price | None) -> Iterator[Grant]:
        """Check the caps, and book whatever the grant has been charged when the block ends."""
        self.pause()
        grant = self.budget.grant(input_tokens, output_tokens, price)
        try:
            if self.closed.is_set():  # While we waited for room.
                self.budget.charge(grant, Spent())
                self.pause()
            yield grant
        finally:
            self.budget.release(grant)
            self.spent += grant.charged
            if self._log:
                self._log.add(Step.USAGE, spent=grant.charged)

    def hand_in_folder(self, root: Path) -> Verdict:
        try:
            files = workspace.read_answer(root, self.task)
        except workspace.BadAnswer as error:
            return self.reject(str(error))
        return self.hand_in(files)

    def hand_in(self, files: Candidate) -> Verdict:
        """Try an answer. Returns only a rejection that leaves attempts; anything else raises Finished."""
        self.pause()
        if workspace.IMPOSSIBLE in files:
            reason = self.hide(files[workspace.IMPOSSIBLE].decode(errors="replace")).strip()
            raise Finished(Outcome.IMPOSSIBLE, shorten(reason, _MAX_REASON) or "no reason given")
        if not files:
            return self.reject(f"No answer was written: expected {' or '.join(self.task.answers)}.")
        try:
            workspace.check_answer(self.task, files)
        except workspace.BadAnswer as error:
            return self.reject(str(error))
        for name, content in files.items():
            if any(secret in name or secret.encode() in content for secret in self._secrets):
                return self.reject(f"{name} contains a key, which must not be stored.")
        self._begin_attempt(files)
        return self._end_attempt(self._try_candidate(files), files)

    def reject(self, evidence: str) -> Verdict:
        """Spend an attempt on an answer that cannot even be tried."""
        self._begin_attempt({})
        return self._end_attempt(Verdict(False, evidence), {})

    def give_up(self, reason: str) -> NoReturn:
        raise Finished(Outcome.FAILED, reason)

    def _begin_attempt(self, files: Candidate) -> None:
        self.attempts += 1
        self.state(f"trying answer {self.attempts} of {self.task.max_attempts}")
        if self._log:
            self._log.add(Step.ANSWER, files=files)

    def _end_attempt(self, verdict: Verdict, files: Candidate) -> Verdict:
        self.last = verdict = Verdict(verdict.accepted, shorten(self.hide(verdict.evidence), _MAX_EVIDENCE))
        if self._log:
            self._log.add(Step.VERDICT, verdict.evidence, accepted=verdict.accepted)
        if verdict.accepted:
            raise Finished(Outcome.ACCEPTED, shorten(verdict.evidence, _MAX_REASON), files)
        self.pause()  # A trial that was cut short by the end of the run proves nothing.
        if self.attempts >= self.task.max_attempts:
            self.give_up(self.rejections())
        return verdict

    def rejections(self) -> str:
        count = "the answer was" if self.attempts == 1 else f"all {self.attempts} answers were"
        return f"{count} rejected: {shorten(self.last.evidence if self.last else '', _MAX_REASON)}"
