"""Telling a request that is merely forbidden from credentials that no longer work, or never did.

A 401 or 403 alone does not say which it is. So we send a *probe*: a GET that has worked before. A probe that
works shows that we still have access only if the same request fails without credentials.
"""

import collections
import enum
import re
from collections.abc import Callable, Collection

from fuzzer.base.text import Notify, counted
from fuzzer.rest.generation.lockouts import mentions_access
from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.steps import Step
from fuzzer.rest.spec.operations import Operation

_LOGIN_PAGE = re.compile(
    r"[^?]*\b((log|sign)[-_]?(in|on)|authorize|sso|saml2?|oauth2?/(start|auth\w*)|openid-connect/auth)\b",
    re.I,
)
_EXPIRED = (419, 440, 498)  # Laravel's, IIS's and ArcGIS's own statuses for a session that is over.
_PROBES = 4  # Operations in one check.
_CHECK_GAP = 8  # Denials of a known kind between two checks.
_REJECTIONS = 12  # With no probe to settle it, so many denials of what used to work mean that access is gone.
_LAPSE = 6  # Valid requests in a row that are denied, to an operation that used to work.
_HOPELESS = 50  # Denials, and three for each operation, with no other reply at all.


class Access(enum.Enum):
    INTACT = enum.auto()
    UNSURE = enum.auto()
    LOST = enum.auto()


def is_denied(reply: Reply) -> bool:
    if reply.status in (301, 302, 303, 307, 308):
        return bool(_LOGIN_PAGE.match(reply.headers.get("location", "")))
    return reply.status in (401, 403, *_EXPIRED)


def _is_web_page(reply: Reply) -> bool:
    """As a front end gives for any path. The type alone won't do: PHP calls JSON text/html by default."""
    return "text/html" in reply.headers.get("content-type", "") and reply.body.lstrip().startswith(b"<")


def _has_address(operation: Operation) -> bool:
    """What it addresses may be gone or closed to us, which many servers answer with 403."""
    return "{" in operation.path


def _named(step: Step) -> str:
    return f"request {step.number}, {step.operation.key}"


class AccessWatch:
    def __init__(
        self,
        operations: Collection[Operation],
        has_credentials: bool,
        probe: Callable[[Step, bool], Reply],
        notify: Notify,
    ) -> None:
        """`probe(step, anonymous)` sends a step's request again."""
        self._operations = operations
        self._has_credentials = has_credentials
        self._probe = probe
        self._notify = notify
        self._proofs: dict[Operation, Step] = {}  # The last valid GET of each that worked.
        self._private: set[Operation] = set()  # Seen to work only with credentials.
        self._public: set[Operation] = set()  # Seen to work without.
        self._answered: set[Operation] = set()  # Those with any reply but a denial.
        self._denied: set[Operation] = set()
        self._statuses: collections.Counter[int] = collections.Counter()
        # Only of valid requests, since many servers route and parse before they look at credentials.
        self._valid: collections.Counter[Operation] = collections.Counter()
        self._denials: collections.Counter[Operation] = collections.Counter()
        self._denials_in_a_row: collections.Counter[Operation] = collections.Counter()
        self._unauthorised: set[Operation] = set()  # Denied with 401, which blames the credentials.
        self._last_success: dict[Operation, Step] = {}
        self._got_more_than_pages = False  # A 2xx that is not HTML.
        self._got_page_for_json = False
        self._explained: set[tuple[Operation, int, str]] = set()  # Denials that came while we had access.
        self._unchecked = 0
        self._rejected: list[Operation] = []
        self._recent: collections.deque[Step] = collections.deque(maxlen=32)  # Those that were carried out.
        self._last_change: Step | None = None
        self.working: set[Operation] = set()
        self.token_was_taken = False  # Since the last login. If not, another login would not help.

    def note(self, step: Step) -> None:
        operation, reply = step.operation, step.reply
        self._statuses[reply.status] += 1
        self._valid[operation] += not step.fault
        if is_denied(reply):
            self._denied.add(operation)
            self._denials[operation] += not step.fault
            # A login that is given made-up values answers 401 too, whatever our credentials are.
            if reply.status == 401 and (operation.safe or not mentions_access(operation)):
                self._unauthorised.add(operation)
            if operation in self.working and not step.fault:
                self._rejected.append(operation)
                self._denials_in_a_row[operation] += 1
            return
        self._answered.add(operation)
        self.token_was_taken |= operation not in self._public
        if not 400 <= reply.status < 500:
            self._recent.append(step)
        if not reply.ok:
            return
        self.working.add(operation)
        self._last_success[operation] = step
        del self._denials_in_a_row[operation]
        if not _is_web_page(reply):
            self._got_more_than_pages = True
        elif operation.reply_schema(reply.status).get("type") != ["string"]:
            self._got_page_for_json |= bool(operation.reply_schema(reply.status))
        if operation in self._rejected or operation in self._private or not operation.safe:
            self._rejected.clear()
        if not operation.safe:
            self._last_change = step
        elif operation.method != "OPTIONS" and not step.fault and not reply.trouble:
            self._proofs[operation] = step

    def logged_in(self) -> None:
        self.token_was_taken = False
        self._denials_in_a_row.clear()

    def needs_check(self, step: Step, error_type: str) -> bool:
        """For a denial. Those of a kind that an earlier check has explained are checked only now and then."""
        self._unchecked += 1
        is_new = (step.operation, step.reply.status, error_type) not in self._explained
        undecided = self._has_credentials and not self._private and self._proofs.keys() - self._public
        return bool(is_new or undecided or self._unchecked >= _CHECK_GAP)

    def explain(self, step: Step, error_type: str) -> None:
        self._explained.add((step.operation, step.reply.status, error_type))

    def check(self, denied: Step) -> Access:
        self._unchecked = 0
        refused: dict[Operation, int] = {}
        for operation in self._to_probe():
            reply = self._probe(self._proofs[operation], False)
            if is_denied(reply):
                refused[operation] = reply.status
            elif not reply.ok:
                del self._proofs[operation]
            elif not self._has_credentials or self._is_private(operation):
                self._rejected.clear()
                self._denials_in_a_row.clear()
                self._warn_of_lost_rights(denied, operation, refused)
                return Access.INTACT
        for operation, status in refused.items():
            is_alone = len(refused) == 1 and len(self.working) > 1 and not operation.secured
            if status == 401 or not (_has_address(operation) or is_alone):
                return Access.LOST
        return Access.LOST if len(self._rejected) >= _REJECTIONS or self._lapsed() else Access.UNSURE

    def _lapsed(self) -> list[Operation]:
        """Those that worked and are now always denied, if they are most of what may need credentials.

        A POST can't be probed, so a public one that goes on working must not pass for proof of access.
        """
        lapsed = [op for op, count in self._denials_in_a_row.items() if count >= _LAPSE]
        return lapsed if len(lapsed) > max(1, len(self.working - self._public) / 2) else []

    def _to_probe(self) -> list[Operation]:
        def rank(op: Operation) -> tuple[bool, bool, bool, float]:
            return _has_address(op), op not in self._private, not op.secured, -self._proofs[op].number

        return sorted((op for op in self._proofs if op not in self._public), key=rank)[:_PROBES]

    def _is_private(self, operation: Operation) -> bool:
        if operation not in self._private:
            works_without = self._probe(self._proofs[operation], True).ok
            (self._public if works_without else self._private).add(operation)
        return operation in self._private

    def _warn_of_lost_rights(self, denied: Step, works: Operation, refused: Collection[Operation]) -> None:
        """The credentials are still good, but perhaps for less than before."""
        lost, own = list(refused), denied.operation
        worth_a_look = own in self._proofs and own not in (works, *lost) and not _has_address(own)
        if worth_a_look and not denied.fault and is_denied(self._probe(self._proofs[own], False)):
            lost.append(own)
        for operation in lost:
            proof, change = self._proofs.pop(operation), self._last_change
            if not _has_address(operation):
                since = f"; the last change was {_named(change)}" if change else ""
                self._notify(f"{operation.key} worked at request {proof.number} and is now refused{since}")

    def lost_after(self) -> Step | None:
        """The last request that was carried out and may have needed credentials. It may send probes."""
        if lapsed := self._lapsed():
            return max((self._last_success[op] for op in lapsed), key=lambda step: step.number)
        probes = _PROBES
        for step in reversed(self._recent):
            operation = step.operation
            if probes and operation in self._proofs and operation not in self._public | self._private:
                probes -= 1
                if self._probe(self._proofs[operation], False).ok:
                    continue
            if operation not in self._public:
                return step
        return self._last_change

    def describe_loss(self, denied: Step, after: Step | None) -> str:
        text = f"the server no longer takes our credentials ({denied.reply.status})"
        if after:
            text += f" after {_named(after)}"
        if (change := self._last_change) and (after is None or change.number < after.number):
            text += f" (the last change was {_named(change)})"
        return text

    @property
    def is_hopeless(self) -> bool:
        """Every operation has been denied again and again, and nothing else has happened."""
        if self._answered or len(self._denied) < len(self._operations):
            return False
        return self._statuses.total() >= max(_HOPELESS, 3 * len(self._operations))

    def _is_locked(self, operation: Operation) -> bool:
        mostly_denied = 2 * self._denials[operation] > self._valid[operation]
        return operation not in self._answered or (mostly_denied and operation not in self.working)

    def why_nothing_was_tested(self) -> str:
        """Empty if the campaign got past the server's door."""
        advice = "check --auth-header or --login" if self._has_credentials else "add --auth-header or --login"
        # A crash is a result. 501 to 504 come from a stub or a proxy.
        if not self.working and not self._statuses[500]:
            replies = ", ".join(
                f"{n} of {status or 'no reply'}" for status, n in self._statuses.most_common(3)
            )
            advice = advice if self._denied else "check the path in --target"
            return f"nothing was tested: no request succeeded ({replies or 'none was sent'}); {advice}"
        if self._got_page_for_json and not self._got_more_than_pages:
            return (
                "nothing was tested: every 2xx was a web page, where the description has JSON; "
                "check the host and path in --target, and the credentials"
            )
        says_which = any(operation.secured for operation in self._operations)
        locked = [op for op in self._denied if self._is_locked(op) and (op.secured or not says_which)]
        # These worked, and may have needed the credentials to.
        doubtful = [op for op in self.working - self._public if op.secured or not says_which]
        if self._private or not locked:
            return ""
        seem_wrong = not doubtful or len(self._unauthorised.intersection(locked)) > len(doubtful)
        if len(locked) > len(self.working) or (self._has_credentials and seem_wrong):
            return (
                f"nothing behind the login was tested: every request to {counted(len(locked), 'operation')} "
                f"was refused, such as {min(op.key for op in locked)}; {advice}, or --exclude them"
            )
        return ""
