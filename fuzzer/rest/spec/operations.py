"""An OpenAPI or Swagger description, read into operations. A flawed operation is skipped with its reason."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from fuzzer.base.errors import UsageError
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import Documents, SpecError
from fuzzer.rest.spec.schemas import Schema, SchemaReader, is_file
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
_SEPARATORS = {"ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    location: str
    required: bool
    schema: Schema = field(repr=False)
    style: str = "form"  # OpenAPI's, or "json" for a parameter that has `content`.
    separator: str | None = ","  # Between an array's items; None repeats the name.


@dataclass(frozen=True, eq=False)
class Body:
    media_type: str
    required: bool
    schema: Schema = field(repr=False)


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


def _base_path(root: dict[str, Any]) -> str:
    """The path of the first server. Its host is never used."""
    server = mapping(trees.get(root, ("servers", 0)))
    url = PLACEHOLDER.sub(
        lambda match: str(mapping(trees.get(server, ("variables", match[1]))).get("default", "")),
        str(server.get("url") or root.get("basePath") or ""),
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
        # A generated value for one of these would override the real credentials.
        self._credentials = {(location, name.lower()) for location, name in self.security.keys}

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
        )

    def _is_ours_to_set(self, location: str, name: str) -> bool:
        if location not in LOCATIONS or (location, name.lower()) in self._credentials:
            return False
        if location == "header":
            return bool(HEADER_NAME.fullmatch(name)) and not _RESERVED_HEADERS.fullmatch(name.lower())
        return name != "_method"

    def _parameter(self, location: str, name: str, node: dict[str, Any], base: str) -> Parameter:
        content = mapping(node.get("content"))
        holder = mapping(next(iter(content.values()))) if content else node
        schema = self._with_examples(holder, holder.get("schema", node), base)
        if isinstance(node.get("description"), str):
            schema["description"] = node["description"]
        style = "json" if content else str(node.get("style", "form"))
        if "type" in node:
            style = str(node.get("collectionFormat", "csv"))
        explode = node.get("explode", style in ("form", "multi")) and location == "query"
        separator = None if explode else _SEPARATORS.get(style, ",")
        required = location == "path" or node.get("required") is True
        return Parameter(name, location, required, schema, style, separator)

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
            yield Body(_sendable(media_type), body.get("required") is True, schema)

    def _swagger_bodies(
        self, node: dict[str, Any], declared: dict[tuple[str, str], tuple[dict[str, Any], str]]
    ) -> Iterator[Body]:
        consumes = [str(kind) for kind in _list(node.get("consumes") or self._documents.root.get("consumes"))]
        fields, required = {}, []
        for (location, name), (entry, base) in declared.items():
            if location == "body":
                media_type = next(filter(is_json, consumes), consumes[0] if consumes else "*/*")
                schema = self._schemas.read(entry.get("schema"), base)
                yield Body(_sendable(media_type), entry.get("required") is True, schema)
            elif location == "formData":
                fields[name] = self._schemas.read(entry, base)
                required += [name] if entry.get("required") is True else []
        if fields:
            multipart = any(map(is_file, fields.values())) or (MULTIPART in consumes and FORM not in consumes)
            yield Body(
                MULTIPART if multipart else FORM, bool(required), {"properties": fields, "required": required}
            )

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
    return media_type.replace("*", "plain")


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
