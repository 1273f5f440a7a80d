"""What claude and codex share: a run of the program for each attempt, watched through its JSON events."""

import abc
import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from fuzzer.base.process import describe_exit
from fuzzer.bridge import child, prompts, workspace
from fuzzer.bridge.backends import Backend
from fuzzer.bridge.budget import Grant, OverBudget
from fuzzer.bridge.conversation import Conversation, shorten
from fuzzer.bridge.failures import (
    MISCONFIGURED,
    BackendError,
    BackendFailure,
    failure_of_status,
    final_failure,
)
from fuzzer.bridge.log import Step
from fuzzer.bridge.models import Json
from fuzzer.bridge.task import Spent, Verdict

MAX_CALLS_IN_A_RUN = 40
RETRIES = 2
_MAX_RESULT = 30_000
_TIMEOUTS_IN_A_RUN = 12
_CHECK_TIMEOUT_S = 90.0
_LOOPBACK = "localhost,127.0.0.1,::1"
# What any program needs to find its login and reach its server. Nothing else of the user's is passed on.
_INHERITED = re.compile(
    r"HOME|USER|LOGNAME|PATH|LANG|LC_\w+|TZ|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|SSL_CERT_(FILE|DIR)"
    r"|NODE_EXTRA_CA_CERTS|(?i:(https?|all|no)_proxy)"
)


@dataclass(frozen=True)
class Place:
    scratch: Path  # Ours; the agent sees only the two folders inside it.
    sources: Sequence[Path]

    @property
    def workspace(self) -> Path:
        return self.scratch / "work"

    @property
    def hidden(self) -> list[Path]:
        """Where projects keep their secrets: .env, .git and their like."""
        return [
            path for source in self.sources for path in sorted(source.glob(".*")) if not path.is_symlink()
        ]

    @property
    def temporary(self) -> Path:
        return self.scratch / "tmp"


class Run(abc.ABC):
    """Follows the events of one run of a program."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.spent = Spent()
        self.finished = False
        self.error: BackendError | None = None

    @abc.abstractmethod
    def see(self, event: Json) -> bool:
        """Log and count an event. True when the program is about to call the model again."""

    def note_result(self, text: str) -> None:
        self.conversation.note(Step.RESULT, shorten(self.conversation.hide(text), _MAX_RESULT))

    def retrying(self, error: BackendError) -> None:
        """The programs retry even a wrong key. One retry is let pass: it may come with a renewed login."""
        repeats = error.fault in MISCONFIGURED and self.error and self.error.fault is error.fault
        if repeats or error.fault in (BackendFailure.DECLINED, BackendFailure.SPEND_CAP):
            raise error
        self.error = error
        self.conversation.note_error(error)
        self.conversation.state(f"{error.fault.value}; the agent is asking again")


class Program(Backend):
    install: str
    own_variables: re.Pattern[str]
    not_retried: frozenset[BackendFailure] = (
        frozenset()
    )  # Passing trouble at which the program gives up at once.

    @abc.abstractmethod
    def command(self, place: Place, left: Spent) -> tuple[list[str], dict[str, str]]:
        """The program's arguments, and what it needs in its environment. The prompt is its standard input."""

    @abc.abstractmethod
    def follow(self, conversation: Conversation, prompt: str) -> Run: ...

    def check_sandbox(self, place: Place) -> None:
        """Raise BackendError if the program cannot confine its tools here."""

    def check(self, conversation: Conversation) -> None:
        self.executable()
        with _place(()) as place:
            self.check_sandbox(place)
            timeout_s = min(self.settings.timeout_s, _CHECK_TIMEOUT_S)
            self._run(conversation, place, prompts.render("check"), timeout_s)

    def solve(self, conversation: Conversation) -> NoReturn:
        task = conversation.task
        prompt = request = conversation.request(self.settings.agent)
        verdicts: list[Verdict] = []
        with _place(task.source_dirs) as place:
            workspace.lay_out(place.workspace, task, request)
            while True:
                before = workspace.answer_files(place.workspace, task)
                try:
                    self._run_patiently(conversation, place, prompt)
                except (BackendError, OverBudget):
                    # What was written before the run broke off has been paid for, and may be right.
                    if _has_changed(before, workspace.answer_files(place.workspace, task)):
                        conversation.hand_in_folder(place.workspace)
                    raise
                verdicts.append(conversation.hand_in_folder(place.workspace))
                left = task.max_attempts - conversation.attempts
                prompt = prompts.render("retry", request=request, verdicts=verdicts, left=left)

    def executable(self) -> str:
        name = self.settings.agent
        if found := shutil.which(name, path=self.settings.environ.get("PATH", os.defpath)):
            return os.path.abspath(found)
        raise BackendError(
            BackendFailure.SETUP, f"{name} is not on PATH; run `{self.install}`, or use --agent mini"
        )

    def environment(self, place: Place) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in self.settings.environ.items()
            if _INHERITED.fullmatch(name) or self.own_variables.fullmatch(name)
        }
        direct = ",".join(filter(None, (inherited.get("no_proxy") or inherited.get("NO_PROXY"), _LOOPBACK)))
        direct = "*" if direct.startswith("*,") else direct
        return inherited | {"TMPDIR": str(place.temporary), "NO_PROXY": direct, "no_proxy": direct}

    def _run_patiently(self, conversation: Conversation, place: Place, prompt: str) -> None:
        for retry in range(RETRIES + 1):
            try:
                return self._run(conversation, place, prompt, self.settings.timeout_s)
            except BackendError as error:
                if error.fault not in self.not_retried or retry == RETRIES:
                    raise
                conversation.back_off(error, 5 * self.settings.retry_delay_s * 4**retry)

    def _run(self, conversation: Conversation, place: Place, prompt: str, timeout_s: float) -> None:
        executable = self.executable()
        conversation.budget.check()
        arguments, variables = self.command(place, conversation.budget.remaining())
        environment = {name: value for name, value in (self.environment(place) | variables).items() if value}
        run = self.follow(conversation, prompt)
        with conversation.paying(0, 0, None) as grant:
            conversation.state(f"{self.settings.agent} is working")
            argv = [executable, *arguments]
            with child.started(argv, environment, place.workspace, place.scratch, prompt) as program:
                cut_short = self._watch(program, run, grant, timeout_s)
        if not (run.finished or cut_short):
            ending = f"{self.settings.agent} {describe_exit(program.exit_code)}"
            raise run.error or BackendError(
                BackendFailure.PROGRAM, f"{ending}: {conversation.hide(program.stderr)[-400:]}"
            )

    def _watch(self, program: child.Child, run: Run, grant: Grant, timeout_s: float) -> bool:
        """True if the run had to be stopped for taking too many steps."""
        conversation, name = run.conversation, self.settings.agent
        started = heard = time.monotonic()
        for line in program.lines():
            conversation.pause()
            now = time.monotonic()
            if now - heard > timeout_s and line is None:
                raise BackendError(BackendFailure.SILENCE, f"{name} was silent for {timeout_s:g} s")
            if now - started > _TIMEOUTS_IN_A_RUN * timeout_s:
                raise BackendError(
                    BackendFailure.SILENCE, f"{name} had not finished after {now - started:.0f} s"
                )
            if (event := _event(line)) is None:
                continue
            heard = now
            try:
                calls_again = run.see(event)
            except (LookupError, TypeError, AttributeError, ValueError):
                raise BackendError(
                    BackendFailure.PROGRAM, f"{name} sent an event of an unknown shape"
                ) from None
            finally:
                if run.spent.calls and run.spent != grant.charged:
                    conversation.budget.charge(grant, run.spent)
            if calls_again:
                conversation.budget.check()
                if run.spent.calls >= MAX_CALLS_IN_A_RUN:
                    conversation.note(Step.AGENT, f"{name} is stopped after {run.spent.calls} calls")
                    return True
        return False


def error_from(message: str, status: int | None = None) -> BackendError:
    """The programs pass on a server's error as prose."""
    if final := final_failure(message):
        return BackendError(final, message)
    found = re.search(r"(?i)(?:status|error):? ([345]\d\d)\b", message)
    if status := status or (int(found[1]) if found else None):
        return BackendError(failure_of_status(status, message), message)
    for pattern, fault in (
        (r"not logged in|/login|log ?in again|sign in again|authenticat|invalid api key", BackendFailure.KEY),
        (r"credit balance|quota|billing", BackendFailure.CREDIT),
        (r"rate.limit|usage limit", BackendFailure.RATE_LIMIT),
        (r"context window|too long", BackendFailure.REQUEST),
        (r"timed? ?out", BackendFailure.SILENCE),
        (
            r"unable to connect|connection (refused|failed|error)|error sending request|ENOTFOUND",
            BackendFailure.UNREACHABLE,
        ),
        (r"stream|connection|incomplete|malformed", BackendFailure.CUT),
        (r"high demand|overloaded|server.error", BackendFailure.SERVER),
    ):
        if re.search(pattern, message, re.IGNORECASE):
            return BackendError(fault, message)
    return BackendError(BackendFailure.PROGRAM, message)


def _event(line: bytes | None) -> Json | None:
    with contextlib.suppress(ValueError):
        if line and isinstance(event := json.loads(line), dict):
            return event
    return None


def _has_changed(before: dict[str, os.stat_result], after: dict[str, os.stat_result]) -> bool:
    return any(name not in before or before[name].st_ctime_ns != after[name].st_ctime_ns for name in after)


@contextlib.contextmanager
def _place(source_dirs: Sequence[Path]) -> Iterator[Place]:
    """Away from the user's project, whose settings and instructions the programs would otherwise obey."""
    with tempfile.TemporaryDirectory(prefix="fuzzer-agent-", ignore_cleanup_errors=True) as scratch:
        place = Place(Path(scratch).resolve(), [path.resolve() for path in source_dirs if path.is_dir()])
        place.workspace.mkdir()
        place.temporary.mkdir()
        yield place
