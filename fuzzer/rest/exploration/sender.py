"""Sending a step and logging it, while watching that the server lives and still takes our credentials."""

import dataclasses
import time

from fuzzer.rest.http.client import BudgetSpent, Client, Trouble, is_throttled
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step, sequence_of
from fuzzer.rest.http.wire import encode
from fuzzer.rest.results import checks
from fuzzer.rest.results.checks import Flaw, Symptom
from fuzzer.rest.results.findings import Findings
from fuzzer.rest.results.log import Log
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import Operation

_RESTART_PAUSES_S = (0.1, 0.4, 1.0, 1.5)
_THROTTLE_RETRIES = 3
_SILENCES = 5  # In a row, from more than one operation, mean that the server hangs.
_REJECTIONS = 8  # 401s for operations that used to work mean that our credentials are gone.
_LOGGED_CHARACTERS = 2000


class TargetLost(Exception):
    """The campaign can't go on. The message says why, and what to do."""


class Sender:
    def __init__(self, client: Client, log: Log, masker: Masker, findings: Findings) -> None:
        self._client = client
        self._log = log
        self._masker = masker
        self._findings = findings
        self._previous: Step | None = None  # The last step that the server received.
        self._silent: list[Step] = []
        self._rejected: list[Operation] = []
        self.working: set[Operation] = set()

    def send(self, step: Step, replaying: bool = False) -> None:
        pauses, retries = iter(_RESTART_PAUSES_S), _THROTTLE_RETRIES
        while True:
            self._exchange(step, replaying)
            if step.reply.trouble is Trouble.REFUSED:
                self._wait_for_restart(step, next(pauses, None))
            elif is_throttled(step.reply) and retries:
                retries -= 1
            else:
                break
        self._previous = step
        self._watch(step)

    def _exchange(self, step: Step, replaying: bool) -> None:
        request = encode(step.operation, step.values)
        reply = step.reply = self._client.send(request)
        step.number = self._client.budget.requests
        details: dict[str, object] = {}
        if request.headers:
            details["headers"] = {name: self._excerpt(value) for name, value in request.headers.items()}
        if request.body is not None:
            details["body"] = self._excerpt(request.body.decode(errors="backslashreplace"))
        if step.fault:
            details["fault"] = f"{trees.show(step.fault_at)}: {step.fault}"
        if reply.trouble:
            details["trouble"] = reply.trouble.value
        if reply.status >= 400:
            said = checks.complaint(step, self._masker)
            details |= {"error": said[:300], "error_type": checks.error_type(step, said)}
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

    def _watch(self, step: Step) -> None:
        operation, status = step.operation, step.reply.status
        self._silent = [] if status else [*self._silent, step]
        if len(self._silent) >= _SILENCES and len({silent.operation for silent in self._silent}) > 2:
            suspect = self._silent[0]
            self._findings.add(
                Symptom(Flaw.SERVER_DOWN, suspect.operation.key, "answered nothing afterwards"), suspect
            )
            raise TargetLost(
                f"the server stopped answering at {suspect.operation.key}; see its log and the finding"
            )
        if step.reply.ok:
            self.working.add(operation)
            if operation in self._rejected or not operation.safe:
                self._rejected.clear()
        elif status == 401 and operation in self.working and not step.fault:
            self._rejected.append(operation)
            if len(self._rejected) >= _REJECTIONS and len(set(self._rejected)) > 1:
                raise TargetLost(
                    "the server no longer takes our credentials; renew them, or find the request that "
                    "ended them in the log and --exclude its operation"
                )


def release_reply(step: Step) -> None:
    """Steps live on in the pool, but only their status is needed again."""
    step.reply = dataclasses.replace(step.reply, body=step.reply.body[:4096], json=trees.MISSING)
