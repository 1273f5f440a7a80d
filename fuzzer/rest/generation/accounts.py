"""Telling which requests could destroy the account that the fuzzer runs as, or its credentials."""

from collections.abc import Iterable

from fuzzer.rest.generation import lockouts
from fuzzer.rest.http.masking import basic_credentials
from fuzzer.rest.http.steps import Step
from fuzzer.rest.http.tokens import jwt_claims
from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.dependencies import Graph, Kind
from fuzzer.rest.spec.operations import Operation

_SELF = lockouts.SELF | {"current", "profile", "user", "userinfo", "identity"}
_TENANTS = frozenset({"tenant", "realm", "namespace"})  # Deleting one deletes the accounts in it.
_GROUPS = frozenset({"group", "team"})  # Below an account, these are its memberships.
_COMMAND_FIELDS = frozenset({"action", "op", "operation", "cmd", "command", "do", "method"})
_LONGEST_COMMAND = 80


def _nouns(kind: Kind) -> set[str]:
    return {noun for noun, sure in kind.need.nouns.items() if sure > 0.5}


def _holds_accounts(kind: Kind) -> bool:
    if _nouns(kind) & _GROUPS and kind.parent and _holds_accounts(kind.parent):
        return True
    # /role-bindings/{name} and /role_assignments/{id} have the telling word first.
    words = [*names.words("".join(kind.collection[-1:]))]
    return any(map(lockouts.names_access, _nouns(kind))) or (
        len(words) > 1 and lockouts.is_about_access(words)
    )


def guarded_kind(graph: Graph, operation: Operation) -> Kind | None:
    """The kind in the path that may only be one that we made, since the operation could end our access."""
    kind = graph.kind_of(operation)
    if kind is None or lockouts.danger_of(operation):
        return kind
    if operation.safe and not lockouts.changes_by_name(operation):
        return None
    if operation.method == "DELETE" and graph.is_on_item(operation) and _nouns(kind) & _TENANTS:
        return kind
    adds_to_a_list = operation.method == "POST" and names.is_plural(graph.shapes[operation][-1])
    return kind if _holds_accounts(kind) and not adds_to_a_list else None


def why_never_sent(graph: Graph, operation: Operation) -> str:
    """Empty if the operation is harmless, or can be kept to resources that we made."""
    danger, kind = lockouts.danger_of(operation), graph.kind_of(operation)
    if danger is None:
        return ""
    # A parameter that nothing creates, as in /{version}/users, may not narrow the operation at all.
    creators = [creator for creator in kind.creators if not lockouts.danger_of(creator)] if kind else []
    narrows = kind and kind.collection and (creators or _holds_accounts(kind))
    return "" if narrows and not danger.to_caller else danger.reason


def concerns_accounts(graph: Graph, operation: Operation) -> bool:
    """A name in the body could pick an account to overwrite, as in POST /users, or to lock by bad logins."""
    return bool(guarded_kind(graph, operation)) or (
        not operation.safe and lockouts.mentions_access(operation)
    )


def _commands(step: Step) -> list[Operation]:
    """What the request does, if its action is a value, as in /api.php?action=logout."""
    return [
        lockouts.with_command(step.operation, value)
        for pointer, value in trees.walk(step.values)
        if pointer and str(pointer[-1]).lower() in _COMMAND_FIELDS
        if isinstance(value, str) and len(value) <= _LONGEST_COMMAND
    ]


def asks_to_end_access(step: Step, is_guarded: bool) -> bool:
    """A guarded operation goes to a resource of our making, so only what acts on the caller counts."""
    dangers = filter(None, map(lockouts.danger_of, _commands(step)))
    return any(danger.to_caller or not is_guarded for danger in dangers)


def asks_for_a_change(step: Step) -> bool:
    """A GET with a value such as `?action=delete` or `?purge=true`."""
    switches = map(lockouts.is_destructive_switch, step.values.get("query", ()))
    return any(switches) or any(map(lockouts.changes_by_name, _commands(step)))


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
            about_us = (
                names.head_noun(last) in _SELF or "auth" in names.words(last)
            ) and not names.is_plural(last)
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
