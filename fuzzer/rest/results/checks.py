"""Judging one reply: what is wrong with it, in words that are the same each time the flaw shows."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import jsonschema

from fuzzer.rest.http.client import Trouble, is_throttled
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step
from fuzzer.rest.results.messages import SAYS_NOTHING, error_type
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import is_json
from fuzzer.rest.spec.schemas import NAME, Schema

_MOST_VIOLATIONS = 20  # From one reply.


class Flaw(enum.Enum):
    """In order of weight."""

    SERVER_DOWN = "server down"
    SERVER_ERROR = "server error"
    USE_AFTER_DELETE = "use after delete"
    NO_REPLY = "no reply"
    SCHEMA_VIOLATION = "schema violation"


@dataclass(frozen=True)
class Symptom:
    flaw: Flaw
    where: str  # An operation, or the name of a schema that several share.
    what: str


def symptoms(step: Step, masker: Masker) -> list[Symptom]:
    reply, key = step.reply, step.operation.key
    if is_throttled(reply) or reply.status == HTTPStatus.NOT_IMPLEMENTED:
        return []
    if reply.status >= 500:
        what = f"{reply.status} {error_type(step, masker)}".strip()
        return [Symptom(Flaw.SERVER_ERROR, key, what)]
    if reply.trouble in (Trouble.TIMEOUT, Trouble.BROKEN):
        # A stream of events never ends, by design.
        endless = reply.headers.get("content-type", "").startswith("text/event-stream")
        return [] if endless else [Symptom(Flaw.NO_REPLY, key, reply.trouble.value)]
    schema = step.operation.reply_schema(reply.status)
    if reply.trouble or not schema or step.operation.method == "HEAD" or reply.status in (204, 205, 304):
        return []
    if reply.json is not trees.MISSING:
        return _violations(step, schema, masker)
    if is_json(reply.headers.get("content-type", "")):
        return [Symptom(Flaw.SCHEMA_VIOLATION, key, f"{reply.status} reply is not valid JSON")]
    return []


def says_nothing(symptom: Symptom) -> bool:
    """A stock error page: only the request can tell one such failure from another."""
    is_short = symptom.flaw is Flaw.SERVER_ERROR and len(symptom.what) < 120
    return is_short and bool(SAYS_NOTHING.search(symptom.what[3:]))


def is_tombstone(reply: Any) -> bool:
    """The reply itself says that the thing is deleted, as with soft deletion."""
    for pointer, value in trees.walk(reply):
        if 0 < len(pointer) <= 2 and value and ("deleted" in str(pointer[-1]).lower() or value == "deleted"):
            return True
    return False


def _items(validator: Any, items: Schema, instance: Any, schema: Schema) -> Iterator[Any]:
    """`items`, but past the first few only for items of a new form: long lists would take all our time."""
    seen = set()
    for index, item in enumerate(instance if isinstance(instance, list) else ()):
        form = (
            tuple((key, type(value)) for key, value in item.items()) if isinstance(item, dict) else repr(item)
        )
        if index >= len(schema.get("prefixItems", ())) and (index < 2 or form not in seen):
            yield from validator.descend(item, items, path=index)
        seen.add(form)


def _required(validator: Any, required: list[str], instance: Any, schema: Schema) -> Iterator[Any]:
    for name in required if isinstance(instance, dict) else ():
        if name not in instance and not schema.get("properties", {}).get(name, {}).get("writeOnly"):
            yield jsonschema.ValidationError(f"lacks {name}")


def _properties(validator: Any, properties: Schema, instance: Any, schema: Schema) -> Iterator[Any]:
    """`properties`, with a short cut for the usual field that has a type and no other rule."""
    for name, value in instance.items() if isinstance(instance, dict) else ():
        child = properties.get(name)
        if child and not (_JSON_TYPES[type(value)] in child.get("type", ()) and child.keys() <= _NO_RULES):
            yield from validator.descend(value, child, path=name, schema_path=name)


_NO_RULES = {"type", "description", "format", "example", "default", "readOnly", "xml", NAME}
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_Validator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator,
    {
        "items": _items,
        "required": _required,
        "properties": _properties,
        # Descriptions use oneOf for alternatives that overlap, and tell them apart by a discriminator.
        "oneOf": jsonschema.Draft202012Validator.VALIDATORS["anyOf"],
    },
)


def _violations(step: Step, schema: Schema, masker: Masker) -> list[Symptom]:
    found: dict[Symptom, None] = {}
    try:
        for error in _Validator(schema).iter_errors(step.reply.json):
            while (
                error.context
                and len(deeper := [e for e in error.context if e.validator_value != ["null"]]) == 1
            ):
                error = deeper[0]
            where, place = _owner(step, schema, tuple(error.absolute_path))
            found[Symptom(Flaw.SCHEMA_VIOLATION, where, masker.text(f"{place} {_describe(error)}"))] = None
            if len(found) == _MOST_VIOLATIONS:
                break
    except (RecursionError, OverflowError):  # A schema that is its own allOf; a number beyond floats.
        pass
    return list(found)


def _owner(step: Step, schema: Schema, path: trees.Pointer) -> tuple[str, str]:
    """The innermost named schema around `path`, so that a flaw shared by many operations is one finding."""
    where, inside = step.operation.key, [f"{step.reply.status} reply"]
    for key in path:
        parts = [schema, *(part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ()))]
        if isinstance(key, int):
            schema = next((part["items"] for part in parts if "items" in part), {})
            inside.append("*")
        elif holder := next((part for part in parts if key in part.get("properties", {})), None):
            if NAME in holder:
                where, inside = holder[NAME], []
            schema = holder["properties"][key]
            inside.append(key)
        else:
            schema = {}
            inside.append("*")
    return where, ".".join(inside)


def _describe(error: Any) -> str:
    if error.validator == "type":
        return f"is {_JSON_TYPES[type(error.instance)]}, not {' or '.join(error.validator_value)}"
    if error.validator == "required":
        return str(error.message)
    return "matches none of its alternatives" if error.context else f"breaks `{error.validator}`"
