"""Sending a step and logging it, while watching that the server lives and still takes our credentials."""

import dataclasses
import time
from collections.abc import Collection

from fuzzer.base.text import Notify
from fuzzer.rest.exploration.access import Access, AccessWatch, is_denied
from fuzzer.rest.generation.accounts import Identity
from fuzzer.rest.http.client import BudgetSpent, Client, Reply, Trouble, is_throttled
from fuzzer.rest.http.credentials import Credentials
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step, sequence_of
from fuzzer.rest.http.tokens import LoginFailed
from fuzzer.rest.http.wire import encode
from fuzzer.rest.results import messages
from fuzzer.rest.results.checks import Flaw, Symptom
from fuzzer.rest.results.findings import Findings
from fuzzer.rest.results.log import Log
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import Operation

_RESTART_PAUSES_S = (0.1, 0.4, 1.0, 1.5)
_THROTTLE_RETRIES = 3
_SILENCES = 5  # In a row, from more than one operation, mean that the server hangs.
_LOGGED_CHARACTERS = 2000
_ANONYMOUS = "without credentials"


class TargetLost(Exception):
    """The campaign can't go on. The message says why, and what to do."""


class Sender:
    def __init__(
        self,
        client: Client,
        credentials: Credentials | None,
        identity: Identity,
        operations: Collection[Operation],
        log: Log,
        masker: Masker,
        findings: Findings,
        notify: Notify,
    ) -> None:
        self._client = client
        self._credentials = credentials
        self._log = log
        self._masker = masker
        self._findings = findings
        self._previous: Step | None = None  # The last step that the server received.
        self._silent: list[Step] = []
        self.identity = identity
        self.access = AccessWatch(operations, client.has_credentials, self._probe, notify)
        self.access_lost_after: Step | None = None

    def send(self, step: Step, replaying: bool = False) -> None:
        if self._credentials and self._credentials.expire_soon:
            self._renew(self._credentials, "the token was about to expire")
        self._deliver(step, replaying)
        if is_denied(step.reply):
            self._look_into_denial(step, replaying)
        self.access.note(step)
        if self.access.is_hopeless:
            raise TargetLost(self.access.why_nothing_was_tested())

    def _deliver(self, step: Step, replaying: bool, probe: str = "") -> None:
        pauses, retries = iter(_RESTART_PAUSES_S), _THROTTLE_RETRIES
        while True:
            self._exchange(step, replaying, probe)
            if step.reply.trouble is Trouble.REFUSED:
                self._wait_for_restart(step, next(pauses, None))
            elif is_throttled(step.reply) and retries:
                retries -= 1
            else:
                break
        self._previous = step
        self._watch_for_silence(step)

    def _probe(self, proof: Step, anonymous: bool) -> Reply:
        step = dataclasses.replace(proof)
        self._deliver(step, False, _ANONYMOUS if anonymous else "with credentials")
        return step.reply

    def _look_into_denial(self, step: Step, replaying: bool) -> None:
        """If our credentials are the cause, log in and send the step again, or else end the campaign."""
        access = self.access
        if not access.needs_check(step, error_type := messages.error_type(step, self._masker)):
            return
        verdict = access.check(step)
        after = access.lost_after() if verdict is Access.LOST else None
        if verdict is not Access.INTACT and self._credentials and access.token_was_taken:
            self.access_lost_after = after
            why = access.describe_loss(step, after) if after else f"request {step.number} was refused"
            self._renew(self._credentials, why)
            self.access_lost_after = None
            self._deliver(step, replaying)
            if not is_denied(step.reply):
                return
            verdict = access.check(step)
        if verdict is Access.LOST:
            self.access_lost_after = after
            advice = "a new login did not help" if self._credentials else "if they expired, use --login"
            raise TargetLost(
                f"{access.describe_loss(step, after)}; {advice}; if a request ended them, --exclude it"
            )
        access.explain(step, error_type)

    def _renew(self, credentials: Credentials, why: str) -> None:
        self._client.budget.check()
        try:
            credentials.renew()
        except LoginFailed as error:
            raise TargetLost(f"{why}, and then: {error}") from None
        self.access.logged_in()
        self.identity.add_header(credentials.header[1])
        self._log.write("login", at_s=round(self._client.budget.elapsed_s, 3), why=why)

    def _exchange(self, step: Step, replaying: bool, probe: str) -> None:
        request = encode(step.operation, step.values)
        reply = step.reply = self._client.send(request, anonymous=probe == _ANONYMOUS)
        step.number = self._client.budget.requests
        details: dict[str, object] = {}
        if request.base_path is not None:
            details["base_path"] = request.base_path
        if request.headers:
            details["headers"] = {name: self._excerpt(value) for name, value in request.headers.items()}
        if request.body is not None:
            details["body"] = self._excerpt(request.body.decode(errors="backslashreplace"))
        if step.fault:
            details["fault"] = f"{trees.show(step.fault_at)}: {step.fault}"
        if probe:
            details["probe"] = probe
        if reply.trouble:
            details["trouble"] = reply.trouble.value
        if reply.status >= 400:
            said = messages.complaint(step, self._masker)
            details |= {"error": said[:300], "error_type": messages.error_type(step, self._masker)}
        self._log.write(
            "request",
            number=step.number,
            at_s=round(self._client.budget.elapsed_s, 3),
            operation=step.operation.key,
            path=self._excerpt(request.path),
            status=reply.status,
            took_ms=round(reply.seconds * 1000, 1),
            sequence=[member.operation.key for member in sequence_of(step)],
            replay=replaying,
            **details,
        )

    def _excerpt(self, text: str) -> str:
        return self._masker.text(text)[:_LOGGED_CHARACTERS]

    def _wait_for_restart(self, step: Step, pause_s: float | None) -> None:
        url = self._client.base_url
        if self._previous is None:
            raise TargetLost(
                f"{url}: cannot connect ({step.reply.detail}); start the server, or check --target"
            )
        suspect = self._silent[0] if self._silent else self._previous
        self._findings.add(
            Symptom(Flaw.SERVER_DOWN, suspect.operation.key, "refused connections afterwards"), suspect
        )
        lost = TargetLost(
            f"{url}: the server went down after {suspect.operation.key}; see its log and the finding"
        )
        if pause_s is None or pause_s >= self._client.budget.left_s:
            raise lost
        try:
            self._client.budget.check()
        except BudgetSpent:
            raise lost from None
        time.sleep(pause_s)

    def _watch_for_silence(self, step: Step) -> None:
        self._silent = [] if step.reply.status else [*self._silent, step]
        if len(self._silent) >= _SILENCES and len({silent.operation for silent in self._silent}) > 2:
            suspect = self._silent[0]
            self._findings.add(
                Symptom(Flaw.SERVER_DOWN, suspect.operation.key, "answered nothing afterwards"), suspect
            )
            raise TargetLost(
                f"the server stopped answering at {suspect.operation.key}; see its log and the finding"
            )


def release_reply(step: Step) -> None:
    """Steps live on in the pool, but only their status is needed again."""
    step.reply = dataclasses.replace(step.reply, body=step.reply.body[:4096], json=trees.MISSING)
