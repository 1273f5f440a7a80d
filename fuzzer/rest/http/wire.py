"""Turning the values of a request into the bytes that are sent."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import FORM, MULTIPART, PLACEHOLDER, Operation, Parameter, is_json
from fuzzer.rest.spec.schemas import flatten, is_file

# By location ("path", "query", "header", "cookie"), the parameters; under "body", the body; under
# "media_type", its type. "raw" stands in for the body and is sent as it is.
Values = dict[str, Any]

_BOUNDARY = "frontier-fuzzer-boundary"


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # With the query, percent-encoded, and relative to the target.
    headers: dict[str, str]
    body: bytes | None


def encode(operation: Operation, values: Values) -> Request:
    declared = {(p.location, p.name): p for p in operation.parameters}

    def pairs(location: str) -> Iterator[tuple[str, str]]:
        for name, value in values.get(location, {}).items():
            if parameter := declared.get((location, name)):
                yield from _pairs(parameter, value)

    segments = {name: _segment(declared["path", name], text) for name, text in pairs("path")}
    # Some descriptions tell two operations on one path apart with `#name`, or fix a query in the path.
    template = operation.path.partition("#")[0]
    pieces = PLACEHOLDER.split(template)
    path = "".join(
        segments.get(piece, "0") if index % 2 else quote(piece, safe="/:@!$&'()*+,;=?%")
        for index, piece in enumerate(pieces)
    )
    if query := "&".join(f"{_quoted(name)}={_quoted(text)}" for name, text in pairs("query")):
        path += ("&" if "?" in path else "?") + query
    headers = {
        name: re.sub(r"[^ -~]", lambda m: _quoted(m[0]), text).strip() for name, text in pairs("header")
    }
    if cookies := "; ".join(f"{_quoted(name)}={_quoted(text)}" for name, text in pairs("cookie")):
        headers["Cookie"] = cookies
    body = None
    if "raw" in values:
        headers["Content-Type"], body = values["media_type"], _bytes(values["raw"])
    elif "body" in values:
        headers["Content-Type"], body = _body(operation, values["media_type"], values["body"])
    return Request(operation.method, path, headers, body)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _quoted(text: str) -> str:
    return quote(_bytes(text), safe="")


def _segment(parameter: Parameter, text: str) -> str:
    # An empty segment would address the parent, and dots would climb above the target's own path.
    if not text.strip("/") or {".", ".."} & set(re.split(r"[/\\]", text)):
        text = text.replace(".", "_") if text.strip("/") else "_"
    prefix = {"label": ".", "matrix": f";{_quoted(parameter.name)}="}.get(parameter.style, "")
    return prefix + _quoted(text)


def _pairs(parameter: Parameter, value: Any) -> list[tuple[str, str]]:
    name = parameter.name
    if parameter.style == "json":
        return [(name, json.dumps(value))]
    if isinstance(value, dict):
        if parameter.style == "deepObject" and parameter.location == "query":
            return [(f"{name}[{key}]", trees.as_text(item)) for key, item in value.items()]
        if parameter.separator is None:
            known = flatten(parameter.schema).get("properties", {})
            return [(key, trees.as_text(item)) for key, item in value.items() if key in known]
        value = [part for pair in value.items() for part in pair]
    texts = [trees.as_text(item) for item in (value if isinstance(value, list) else [value])]
    if parameter.separator is None:
        return [(name, text) for text in texts]
    return [(name, parameter.separator.join(texts))]


def _body(operation: Operation, media_type: str, value: Any) -> tuple[str, bytes]:
    if is_json(media_type):
        return media_type, json.dumps(value).encode()
    if not (isinstance(value, dict) and media_type.startswith((FORM, MULTIPART))):
        return media_type, _bytes(trees.as_text(value))
    fields = [
        (name, item)
        for name, items in value.items()
        for item in (items if isinstance(items, list) else [items])
    ]
    if media_type.startswith(FORM):
        return media_type, "&".join(f"{_quoted(k)}={_quoted(trees.as_text(v))}" for k, v in fields).encode()
    schema = next((body.schema for body in operation.bodies if body.media_type == media_type), {})
    parts = []
    for name, item in fields:
        field = flatten(flatten(schema).get("properties", {}).get(name, {}))
        head = f'Content-Disposition: form-data; name="{quote(_bytes(name), safe="[] ")}"'
        if is_file(field) or is_file(field.get("items", {})):
            head += '; filename="upload.txt"\r\nContent-Type: text/plain'
        elif isinstance(item, dict):
            head += "\r\nContent-Type: application/json"
        parts.append(f"--{_BOUNDARY}\r\n{head}\r\n\r\n{trees.as_text(item)}\r\n")
    return f"{MULTIPART}; boundary={_BOUNDARY}", _bytes("".join(parts) + f"--{_BOUNDARY}--\r\n")
