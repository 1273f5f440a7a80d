"""An OpenAPI or Swagger description, read into operations. A flawed operation is skipped with its reason."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from fuzzer.base.errors import UsageError
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import Documents, SpecError
from fuzzer.rest.spec.encodings import Encoding, read_collection_format, read_style
from fuzzer.rest.spec.schemas import Schema, SchemaReader, flatten, is_file, is_true
from fuzzer.rest.spec.security import Security, demands_credentials, read_security
from fuzzer.rest.spec.trees import mapping

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
METHODS = (*SAFE_METHODS, "POST", "PUT", "PATCH", "DELETE")
LOCATIONS = ("path", "query", "header", "cookie")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

# These frame or route a request, or change its method behind the back of --read-only.
_RESERVED_HEADERS = re.compile(
    r"host|accept(-encoding)?|content-(type|length|encoding)|transfer-encoding|connection|upgrade|expect|cookie"
    r"|(proxy-)?authorization|x-(http-)?method(-override)?"
)
_WILDCARDS = {
    "image/*": "image/png",
    "audio/*": "audio/mpeg",
    "video/*": "video/mp4",
    "multipart/*": MULTIPART,
}


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    location: str
    required: bool
    schema: Schema = field(repr=False)
    encoding: Encoding


@dataclass(frozen=True, eq=False)
class Body:
    media_type: str
    required: bool
    schema: Schema = field(repr=False)
    encodings: dict[str, Encoding] = field(default_factory=dict)  # For a form, by field.


@dataclass(frozen=True)
class Link:
    """The description says that the values at `sources` are parameters of the operation `target`."""

    target: str  # An operation's id or key.
    sources: dict[str, trees.Pointer]


@dataclass(frozen=True, eq=False)
class Operation:
    method: str
    path: str
    operation_id: str
    summary: str
    tags: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    bodies: tuple[Body, ...]
    replies: dict[str, Schema] = field(repr=False)  # JSON schemas, by "200", "2XX" or "DEFAULT".
    links: tuple[Link, ...]
    secured: bool  # The description says that it needs credentials.
    base_path: str | None  # Its own, if it is not the description's.
    reserved: frozenset[tuple[str, str]]  # Each location and lower-case name that we never give a value.

    @property
    def key(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def safe(self) -> bool:
        return self.method in SAFE_METHODS

    def reply_schema(self, status: int) -> Schema:
        for key in (str(status), f"{status // 100}XX", "DEFAULT"):
            if key in self.replies:
                return self.replies[key]
        return {}


@dataclass(frozen=True)
class Spec:
    title: str
    base_path: str
    operations: dict[str, Operation]
    skipped: dict[str, str]  # Why, by operation key.
    warnings: list[str]
    security: Security
    described: tuple[Operation, ...]  # With those that filters take out of `operations`.


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def is_xml(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/xml", "+xml"))


def read_spec(documents: Documents, name: str) -> Spec:
    root = documents.root
    if not isinstance(root, dict) or not str(root.get("openapi", root.get("swagger"))).startswith(("2", "3")):
        raise UsageError(f"{name}: no `openapi: 3.x` or `swagger: 2.0` field; give the API's description")
    reader = _Reader(documents)
    for path, item in mapping(root.get("paths")).items():
        if not path.startswith("x-"):
            reader.read_path(path, item)
    if not reader.operations:
        reason = next((f"{key}: {why}" for key, why in reader.skipped.items()), "`paths` is empty")
        raise UsageError(f"{name}: no usable operation ({reason})")
    title = str(mapping(root.get("info")).get("title") or "API")
    described = tuple(reader.operations.values())
    return Spec(
        title,
        _base_path(root),
        reader.operations,
        reader.skipped,
        reader.warnings,
        reader.security,
        described,
    )


def _list(node: Any) -> list[Any]:
    return node if isinstance(node, list) else []


def _base_path(node: dict[str, Any]) -> str:
    """The path of the first server of a description, a path or an operation. Its host is never used."""
    server = mapping(trees.get(node, ("servers", 0)))
    url = PLACEHOLDER.sub(
        lambda match: str(mapping(trees.get(server, ("variables", match[1]))).get("default", "")),
        str(server.get("url") or node.get("basePath") or ""),
    )
    path = re.sub(r"^(\w*:)?//[^/]*|[?#].*", "", url).strip("/")
    return "".join(f"/{segment}" for segment in path.split("/") if unquote(segment).strip("."))


class _Reader:
    def __init__(self, documents: Documents) -> None:
        self.operations: dict[str, Operation] = {}
        self.skipped: dict[str, str] = {}
        self.warnings: list[str] = []
        self._documents = documents
        self._schemas = SchemaReader(documents)
        self.security = read_security(documents)
        # A generated value for one of these would override the real credentials, or the method.
        keys = [*self.security.keys, *((location, "_method") for location in LOCATIONS)]
        self._reserved = frozenset((location, name.lower()) for location, name in keys)

    def read_path(self, path: str, node: Any) -> None:
        try:
            item, base = self._documents.follow(node, self._documents.uri)
        except (SpecError, ValueError) as error:
            self.skipped[path] = str(error)
            return
        for method, operation in mapping(item).items():
            if method.upper() in METHODS:
                key = f"{method.upper()} {path}"
                try:
                    self.operations[key] = self._operation(method.upper(), path, item, operation, base)
                except (SpecError, ValueError, RecursionError) as error:
                    self.skipped[key] = str(error)

    def _operation(self, method: str, path: str, item: dict[str, Any], node: Any, base: str) -> Operation:
        if not isinstance(node, dict):
            raise SpecError("the operation is not an object")
        if not path.startswith("/") or ".." in unquote(path).split("/"):
            raise SpecError("a path must start with / and stay under it")
        declared: dict[tuple[str, str], tuple[dict[str, Any], str]] = {}
        for entry in _list(item.get("parameters")) + _list(node.get("parameters")):
            entry, entry_base = self._documents.follow(entry, base)
            location = mapping(entry).get("in")
            if location not in (*LOCATIONS, "body", "formData") or not entry.get("name"):
                raise SpecError("a parameter lacks its `name` or a valid `in`")
            declared[location, str(entry["name"])] = entry, entry_base
        in_path = PLACEHOLDER.findall(path)
        for name in in_path:
            declared.setdefault(("path", name), ({"type": "string"}, base))
        parameters = tuple(
            self._parameter(location, name, *entry)
            for (location, name), entry in declared.items()
            if (name in in_path if location == "path" else self._is_ours_to_set(location, name))
        )
        bodies = [*self._bodies(node, base), *self._swagger_bodies(node, declared)]
        replies, links = self._replies(f"{method} {path}", node, base)
        base_path = _base_path(
            next((n for n in (node, item) if _list(n.get("servers"))), self._documents.root)
        )
        return Operation(
            method,
            path,
            str(node.get("operationId", "")),
            str(node.get("summary") or node.get("description") or "")[:200],
            tuple(map(str, _list(node.get("tags")))),
            parameters,
            tuple(sorted(bodies, key=lambda body: not is_json(body.media_type))),
            replies,
            links,
            demands_credentials(node.get("security", self._documents.root.get("security"))),
            None if base_path == _base_path(self._documents.root) else base_path,
            self._reserved,
        )

    def _is_ours_to_set(self, location: str, name: str) -> bool:
        if location not in LOCATIONS or (location, name.lower()) in self._reserved:
            return False
        if location == "header":
            return bool(HEADER_NAME.fullmatch(name)) and not _RESERVED_HEADERS.fullmatch(name.lower())
        return True

    def _parameter(self, location: str, name: str, node: dict[str, Any], base: str) -> Parameter:
        content = mapping(node.get("content"))
        holder = mapping(next(iter(content.values()))) if content else node
        schema = self._with_examples(holder, holder.get("schema", node), base)
        if isinstance(node.get("description"), str):
            schema["description"] = node["description"]
        if content:
            encoding = replace(read_style({}, location), media_type=_sendable(next(iter(content))))
        elif "type" in node and "schema" not in node:
            encoding = read_collection_format(node, location)
        else:
            encoding = read_style(node, location)
        return Parameter(
            name, location, location == "path" or is_true(node.get("required")), schema, encoding
        )

    def _with_examples(self, holder: dict[str, Any], node: Any, base: str) -> Schema:
        schema = dict(self._schemas.read(node, base))
        named = map(mapping, mapping(holder.get("examples")).values())
        examples = [example["value"] for example in named if "value" in example]
        examples += [holder[key] for key in ("example", "x-example") if key in holder]
        if examples:
            schema["examples"] = examples
        return schema

    def _bodies(self, node: dict[str, Any], base: str) -> Iterator[Body]:
        body, base = self._documents.follow(node.get("requestBody"), base)
        for media_type, media in mapping(mapping(body).get("content")).items():
            schema = self._with_examples(mapping(media), mapping(media).get("schema"), base)
            encodings = {
                name: self._field_encoding(mapping(entry), base)
                for name, entry in mapping(mapping(media).get("encoding")).items()
            }
            yield Body(_sendable(media_type), is_true(body.get("required")), schema, encodings)

    def _field_encoding(self, node: dict[str, Any], base: str) -> Encoding:
        headers = []
        for name, entry in mapping(node.get("headers")).items():
            entry, entry_base = self._documents.follow(entry, base)
            schema = flatten(self._with_examples(mapping(entry), mapping(entry).get("schema"), entry_base))
            offered = [schema[key] for key in ("const", "default", "example") if key in schema]
            offered += [*schema.get("enum", ()), *schema.get("examples", ())]
            is_ours = name.lower() in ("content-type", "content-disposition")
            if offered and HEADER_NAME.fullmatch(name) and not is_ours:
                headers.append((name, " ".join(trees.as_text(offered[0]).split())))
        if node.keys() & {"style", "explode", "allowReserved"}:
            return replace(read_style(node, "query"), headers=tuple(headers))
        first = str(node.get("contentType", "")).partition(",")[0].strip()
        media_type = "application/octet-stream" if first == "*/*" else first and _sendable(first)
        return Encoding(media_type=media_type, headers=tuple(headers))

    def _swagger_bodies(
        self, node: dict[str, Any], declared: dict[tuple[str, str], tuple[dict[str, Any], str]]
    ) -> Iterator[Body]:
        consumes = [str(kind) for kind in _list(node.get("consumes") or self._documents.root.get("consumes"))]
        fields, required, encodings = {}, [], {}
        for (location, name), (entry, base) in declared.items():
            if location == "body":
                usable = [next(filter(test, consumes), "") for test in (is_json, is_xml)]
                schema = self._schemas.read(entry.get("schema"), base)
                for media_type in [*filter(None, usable)] or consumes[:1] or ["*/*"]:
                    yield Body(_sendable(media_type), is_true(entry.get("required")), schema)
            elif location == "formData":
                fields[name] = self._schemas.read(entry, base)
                required += [name] if is_true(entry.get("required")) else []
                if entry.get("type") == "array" and not is_file(fields[name].get("items", {})):
                    encodings[name] = read_collection_format(entry, "query")
        if fields:
            multipart = any(map(is_file, fields.values())) or (MULTIPART in consumes and FORM not in consumes)
            schema = {"properties": fields, "required": required}
            yield Body(MULTIPART if multipart else FORM, bool(required), schema, encodings)

    def _replies(
        self, key: str, node: dict[str, Any], base: str
    ) -> tuple[dict[str, Schema], tuple[Link, ...]]:
        replies: dict[str, Schema] = {}
        links = []
        for status, entry in mapping(node.get("responses")).items():
            replies[status.upper()] = {}
            try:
                reply, reply_base = self._documents.follow(entry, base)
                reply = mapping(reply)
                media = [m for kind, m in mapping(reply.get("content")).items() if is_json(kind)]
                schema = mapping(media[0] if media else reply).get("schema")
                replies[status.upper()] = self._schemas.read(schema, reply_base)
                for link in mapping(reply.get("links") or reply.get("x-links")).values():
                    links.append(_link(mapping(self._documents.follow(link, reply_base)[0])))
            except (SpecError, ValueError) as error:
                self.warnings.append(f"{key}: its {status} reply is not fully understood: {error}")
        return replies, tuple(links)


def _sendable(media_type: str) -> str:
    if not re.fullmatch(r"[ -~]+", media_type) or media_type in (
        "*/*",
        "application/*",
        "application/*+json",
    ):
        return "application/json"
    return _WILDCARDS.get(media_type, media_type.replace("*+", "").replace("*", "plain"))


def _link(node: dict[str, Any]) -> Link:
    target = str(node.get("operationId", ""))
    pointer = trees.parse_pointer(unquote(urlsplit(str(node.get("operationRef", ""))).fragment))
    if len(pointer) == 3:
        target = f"{str(pointer[2]).upper()} {pointer[1]}"
    sources: dict[str, trees.Pointer] = {}
    for name, expression in mapping(node.get("parameters")).items():
        name = re.sub(r"^(path|query|header|cookie)\.", "", name)
        if match := re.fullmatch(r"\$(response|request)\.body#(.*)", str(expression)):
            sources[name] = ("reply" if match[1] == "response" else "body", *trees.parse_pointer(match[2]))
        elif match := re.fullmatch(r"\$request\.(path|query|header)\.(.+)", str(expression)):
            sources[name] = (match[1], match[2])
        elif match := re.fullmatch(r"\$response\.header\.(.+)", str(expression)):
            sources[name] = ("reply_header", match[1].lower())
    return Link(target, sources)
