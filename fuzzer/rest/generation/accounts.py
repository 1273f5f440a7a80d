"""Telling which requests could destroy the account that the fuzzer runs as, or its credentials."""

from collections.abc import Iterable

from fuzzer.rest.http.masking import basic_credentials
from fuzzer.rest.http.steps import Step
from fuzzer.rest.http.tokens import jwt_claims
from fuzzer.rest.spec import names
from fuzzer.rest.spec.dependencies import Graph, Kind
from fuzzer.rest.spec.operations import Operation

_SELF = frozenset({"me", "self", "whoami", "myself", "current", "profile", "user", "userinfo", "identity"})
_ACCOUNTS = frozenset({"user", "token", "session", "credential", "apikey", "key", "client", "role", "admin"})
_LOCKOUTS = frozenset(
    {
        "logout",
        "signout",
        "password",
        "revoke",
        "rotate",
        "deactivate",
        "disable",
        "suspend",
        "mfa",
        "totp",
        "flush",
    }
)
_ACTIONS = frozenset({"delete", "remove", "close", "reset", "regenerate", "rename", "lock", "out"})


def _holds_accounts(kind: Kind) -> bool:
    return any(sure > 0.5 and noun in _ACCOUNTS for noun, sure in kind.need.nouns.items())


def guarded_kind(graph: Graph, operation: Operation) -> Kind | None:
    """The kind in the path that may only be one that we made, since the operation changes an account."""
    kind = graph.kind_of(operation)
    if operation.safe or kind is None or not _holds_accounts(kind):
        return None
    last = graph.shapes[operation][-1]
    adds_to_a_list = (
        operation.method == "POST" and names.is_plural(last) and names.head_noun(last) not in _LOCKOUTS
    )
    return None if adds_to_a_list else kind


def aims_at_us(graph: Graph, operation: Operation) -> bool:
    """The operation acts on the caller, or on every account: no choice of values makes it harmless."""
    if operation.safe or guarded_kind(graph, operation) or graph.is_on_item(operation):
        return False
    shape = graph.shapes[operation]
    last = set(names.words(shape[-1]))
    subject = {names.head_noun(segment) for segment in shape[-2:]}
    if last & _LOCKOUTS and not graph.levels[operation]:
        return True
    if last & _ACTIONS and subject & (_SELF | _ACCOUNTS):
        return True
    if operation.method == "POST":
        return shape[-1].lower() in ("me", "self", "myself", "current")
    return bool(set(names.words(shape[-1])[-1:]) & (_SELF | _ACCOUNTS | {"account", "member"}))


def concerns_accounts(graph: Graph, operation: Operation) -> bool:
    """A name in the body could pick an account to overwrite, as in POST /users."""
    last = graph.shapes[operation][-1]
    return not operation.safe and bool(guarded_kind(graph, operation) or names.head_noun(last) in _ACCOUNTS)


class Identity:
    """The names and ids of our own account, from the credentials and from replies such as GET /me."""

    def __init__(self, own_names: Iterable[str] = ()) -> None:
        self._values = {name.lower() for name in own_names}

    def add_header(self, value: str) -> None:
        if credentials := basic_credentials(value):
            self._values.add(credentials[0].lower())
        else:
            self._add(jwt_claims(value))

    def learn(self, step: Step) -> None:
        operation, reply = step.operation, step.reply.json
        if operation.method == "GET" and "{" not in operation.path and isinstance(reply, dict):
            last = operation.path.rstrip("/").rpartition("/")[2]
            about_us = names.head_noun(last) in _SELF and not names.is_plural(last)
            for holder in (reply, reply.get("data"), reply.get("user")) if about_us else (reply.get("user"),):
                self._add(holder)

    def _add(self, holder: object) -> None:
        for key, value in holder.items() if isinstance(holder, dict) else ():
            identifies = key in ("sub", "email") or (
                bool(names.IDENTIFIERS & set(names.words(key)))
                and set(names.nouns(key)) <= {"user", "preferred"}
            )
            if identifies and type(value) in (str, int) and value != "":
                self._values.add(str(value).lower())

    def includes(self, value: object) -> bool:
        return str(value).lower() in self._values or str(value).lower() in _SELF
