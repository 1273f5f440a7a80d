"""Turning the values of a request into the bytes that are sent."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from fuzzer.rest.http import bodies, styles
from fuzzer.rest.spec.operations import PLACEHOLDER, Body, Operation, Parameter

# By location ("path", "query", "header", "cookie"), the parameters; under "body", the body; under
# "media_type", its type. "raw" stands in for the body and is sent as it is.
Values = dict[str, Any]


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # With the query, percent-encoded, and relative to the base path.
    headers: dict[str, str]
    body: bytes | None
    base_path: str | None = None  # The operation's own, if it is not the description's.


def encode(operation: Operation, values: Values) -> Request:
    declared = {(p.location, p.name): p for p in operation.parameters}

    def given(location: str) -> Iterator[tuple[Parameter, Any]]:
        for name, value in values.get(location, {}).items():
            if parameter := declared.get((location, name)):
                media_type = parameter.encoding.media_type
                yield parameter, bodies.document(value, media_type, parameter.schema) if media_type else value

    def pairs(location: str) -> Iterator[str]:
        for parameter, value in given(location):
            for name, text in styles.pairs(parameter.name, value, parameter.encoding):
                # The keys of a free-form object become names, which must not override our credentials.
                if (location, unquote(name).lower()) not in operation.reserved:
                    yield f"{name}={text}"

    segments = {p.name: _confined(styles.text(p.name, value, p.encoding)) for p, value in given("path")}
    # Some descriptions tell two operations on one path apart with `#name`, or fix a query in the path.
    template = operation.path.partition("#")[0]
    pieces = PLACEHOLDER.split(template)
    path = "".join(
        segments.get(piece, "0") if index % 2 else quote(piece, safe="/:@!$&'()*+,;=?%")
        for index, piece in enumerate(pieces)
    )
    if query := "&".join(pairs("query")):
        path += ("&" if "?" in path else "?") + query
    headers = {
        p.name: styles.text(p.name, value, p.encoding, _in_header).strip() for p, value in given("header")
    }
    if cookies := "; ".join(pairs("cookie")):
        headers["Cookie"] = cookies
    content = None
    if "raw" in values:
        headers["Content-Type"], content = values["media_type"], styles.to_bytes(values["raw"])
    elif "body" in values:
        media_type = values["media_type"]
        body = next((b for b in operation.bodies if b.media_type == media_type), Body(media_type, False, {}))
        headers["Content-Type"], content = bodies.encode_body(body, values["body"])
    return Request(operation.method, path, headers, content, operation.base_path)


def _in_header(text: str) -> str:
    return re.sub(r"[^\t -~]", lambda match: styles.percent_encoded(match[0]), text)


def _confined(segment: str) -> str:
    """An empty segment would address the parent, and dots would climb above the target's own path."""
    text = unquote(segment)
    if not text.strip("/"):
        return "_"
    return segment.replace(".", "_") if {".", ".."} & set(re.split(r"[/\\]", text)) else segment


def rebase(base_url: str, usual: str, own: str | None) -> tuple[str, str]:
    """What to take off the end of `base_url`, and what to add, for an operation with its `own` base path.

    `usual` is the description's base path. What the user has put before it, as for a proxy, stays.
    """
    if own is None:
        return "", ""
    usual, own = quoted_path(usual), quoted_path(own)
    if base_url.endswith(usual):
        return usual, own
    return "", own.removeprefix(usual) if own.startswith(f"{usual}/") else own


def quoted_path(path: str) -> str:
    return quote(path, safe="/%:@")
