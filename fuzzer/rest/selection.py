"""Loading the description, and keeping the operations that the user's filters and our guards allow."""

import dataclasses
import functools
import re

from fuzzer.base.errors import UsageError
from fuzzer.rest.generation import accounts, lockouts
from fuzzer.rest.http.client import fetch_document, parse_target
from fuzzer.rest.settings import Scope
from fuzzer.rest.spec.dependencies import Graph
from fuzzer.rest.spec.documents import Documents, public_name
from fuzzer.rest.spec.operations import Operation, Spec, read_spec


def load(scope: Scope) -> Spec:
    target = parse_target(scope.target) if scope.target else None
    fetch = functools.partial(fetch_document, target=target, auth_headers=scope.auth_headers)
    spec = read_spec(Documents(scope.spec, fetch, scope.allow_remote_refs), public_name(scope.spec))
    everything = list(spec.operations.values())
    wanted = _matching("--include", scope.include, everything) if scope.include else set(everything)
    wanted -= _matching("--exclude", scope.exclude, everything)
    graph = Graph(everything)
    lifted, by_name = unguarded(scope, spec), allowed(scope, spec)
    operations, held = {}, {}
    for operation in everything:
        if operation not in wanted or (scope.read_only and not operation.safe):
            continue
        if operation not in lifted and (reason := accounts.why_never_sent(graph, operation)):
            held[operation.key] = f"{reason}; --allow sends it"
        elif scope.read_only and lockouts.changes_by_name(operation) and operation not in by_name:
            held[operation.key] = "its name says that it is not read-only; --allow sends it"
        else:
            operations[operation.key] = operation
    if not operations:
        advice = next((f"{key} is skipped: {why}" for key, why in held.items()), "loosen the filters")
        raise UsageError(f"none of the {len(everything)} operations is left to send; {advice}")
    return dataclasses.replace(spec, operations=operations, skipped=spec.skipped | held)


def unguarded(scope: Scope, spec: Spec) -> set[Operation]:
    """The operations that the account guard leaves alone."""
    by_name = allowed(scope, spec)
    return set(spec.described) if scope.allow_account_changes else by_name


def allowed(scope: Scope, spec: Spec) -> set[Operation]:
    """The operations that --allow names. They may also change things under --read-only."""
    return _matching("--allow", scope.allow, list(spec.described))


def _matching(flag: str, patterns: tuple[str, ...], operations: list[Operation]) -> set[Operation]:
    found = set()
    for pattern in patterns:
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise UsageError(f"{flag} {pattern}: not a regular expression: {error}") from None
        matched = {
            operation
            for operation in operations
            if any(
                map(
                    search, (operation.key, operation.operation_id, *(f"tag:{tag}" for tag in operation.tags))
                )
            )
        }
        # A mistyped --exclude would send the very requests that it was meant to hold back.
        if not matched:
            raise UsageError(f"{flag} {pattern}: matches no operation; they look like `{operations[0].key}`")
        found |= matched
    return found
