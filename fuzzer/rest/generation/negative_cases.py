"""The faults that can be put into a valid request, one at a time."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fuzzer.rest.generation.dictionary import AWKWARD, OTHER_TYPES, Dictionary
from fuzzer.rest.generation.generator import Draft, Generator, set_value
from fuzzer.rest.generation.values import coerce
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import FORM, MULTIPART, Operation, is_xml
from fuzzer.rest.spec.schemas import Schema, flatten, type_of

_DEEPEST = 4
_IN_PLACE_OF = "in place of"
_RAW_BODIES = {
    "no body": ("application/json", ""),
    "cut-off JSON": ("application/json", '{"a": [1, '),
    "deep JSON": ("application/json", "[" * 5000 + "]" * 5000),
    "unknown charset": ("application/json; charset=none", "{}"),
    "multipart without a boundary": (MULTIPART, "a"),
    "broken form": (FORM, "a=%zz&;&=%ff"),
    "XML": ("application/xml", "<a>"),
}
_RAW_XML = {
    "empty XML": "",
    "deep XML": "<a>" * 5000 + "</a>" * 5000,
    "unknown XML entity": "<a>&b;</a>",
    "unknown XML encoding": '<?xml version="1.0" encoding="none"?><a/>',
    "undeclared XML prefix": "<a:b/>",
}


class Edit(enum.Enum):
    REPLACE = "replace"
    APPEND = "append"  # To a valid value: checks that match only a prefix let it through.
    RAW = "raw"


@dataclass(frozen=True, eq=False)
class NegativeCase:
    name: str
    pointer: trees.Pointer
    value: Any
    schema: Schema
    edit: Edit = Edit.REPLACE

    @property
    def changes_type(self) -> bool:
        return _IN_PLACE_OF in self.name

    @property
    def family(self) -> str:
        """Faults of one family tend to work, or not, across a whole API."""
        return f"{self.pointer[0]}{'' if len(self.pointer) > 1 else ' as a whole'}: {self.name}"


def faults_of(operation: Operation, dictionary: Dictionary) -> list[NegativeCase]:
    found: list[NegativeCase] = []
    for parameter in operation.parameters:
        pointer = (parameter.location, parameter.name)
        found += _value_faults(pointer, parameter.schema, parameter.required, dictionary)
    for body in operation.bodies[:1]:
        found += _value_faults(("body",), body.schema, False, dictionary)
    if not operation.safe:
        found += [NegativeCase(name, ("raw",), raw, {}, Edit.RAW) for name, raw in _RAW_BODIES.items()]
    for kind in [body.media_type for body in operation.bodies if is_xml(body.media_type)][:1]:
        found += [NegativeCase(name, ("raw",), (kind, raw), {}, Edit.RAW) for name, raw in _RAW_XML.items()]
    return found


def _value_faults(
    pointer: trees.Pointer, schema: Schema, required: bool, dictionary: Dictionary
) -> Iterator[NegativeCase]:
    schema = flatten(schema)
    kind, in_body = type_of(schema), pointer[0] == "body"
    name = next(key for key in reversed(pointer) if isinstance(key, str))
    values = {
        f"{kind}, {label}": value for label, value in AWKWARD[kind].items() if in_body or kind != "object"
    }
    for other, value in OTHER_TYPES.items():
        # Outside a body everything is text, so only text in place of something else is a fault.
        if other != kind and (in_body or (other == "string" and kind != "array")):
            values[f"{other} {_IN_PLACE_OF} {kind}"] = value
    values |= _bounds(schema)
    if required and pointer[0] != "path":
        values["missing"] = trees.MISSING
    for index, value in enumerate(dictionary.values(name, schema.get("format", ""), kind)[:200]):
        values[f"dictionary value {index + 1}"] = coerce(value, schema)
    for label, value in values.items():
        yield NegativeCase(label, pointer, value, schema)
    if kind == "string" and schema.keys() & {"pattern", "format", "enum"}:
        for label, tail in (("letters", "xyz"), ("symbols", "%'\0")):
            yield NegativeCase(f"valid, then {label}", pointer, tail, schema, Edit.APPEND)
    if len(pointer) < _DEEPEST:
        for key, child in schema.get("properties", {}).items():
            yield from _value_faults((*pointer, key), child, key in schema.get("required", ()), dictionary)
        if kind == "array":
            yield from _value_faults((*pointer, 0), schema.get("items", {}), False, dictionary)


def _bounds(schema: Schema) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, outward in (("minimum", -1), ("maximum", 1), ("exclusiveMinimum", -1), ("exclusiveMaximum", 1)):
        if key in schema:
            bound = int(schema[key]) if type_of(schema) == "integer" else schema[key]
            values |= {f"at {key}": bound, f"past {key}": bound + outward}
    for key, outward in (("minLength", -1), ("maxLength", 1)):
        if 0 < schema.get(key, 0) < 50_000:
            values |= {f"at {key}": "a" * schema[key], f"past {key}": "a" * (schema[key] + outward)}
    return values


def inject(fault: NegativeCase, draft: Draft, generator: Generator) -> None:
    step = draft.step
    step.fault, step.fault_at = fault.name, fault.pointer
    if fault.edit is Edit.RAW:
        set_value(step, ("body",), trees.MISSING)
        step.values["media_type"], step.values["raw"] = fault.value
        return
    value = fault.value
    if fault.edit is Edit.APPEND:
        value = trees.as_text(generator.value(draft, fault.pointer, fault.schema, required=True)) + value
    # The objects around the fault must be valid too, or the server never looks inside them.
    schema = step.operation.bodies[0].schema if fault.pointer[0] == "body" else {}
    for depth, key in enumerate(fault.pointer[1:-1] if schema else (), start=2):
        flat = flatten(schema)
        schema = flat.get("items", {}) if isinstance(key, int) else flat.get("properties", {}).get(key, {})
        place = fault.pointer[:depth]
        if trees.get(step.values, place) is trees.MISSING:
            step.values = trees.replaced(
                step.values, place, generator.value(draft, place, schema, required=True)
            )
    set_value(step, fault.pointer, value)
