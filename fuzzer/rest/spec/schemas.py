"""The schema dialects of Swagger 2.0 and OpenAPI 3.x as one: JSON Schema 2020-12, with cycles for `$ref`."""

import contextlib
import re
import warnings
from typing import Any

from fuzzer.rest.spec.documents import Documents, SpecError

Schema = dict[str, Any]
NAME = "x-name"  # The name that a schema was defined under.

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LARGEST_BOUND = 1e100  # Beyond it, a bound stands for "none", and sums with it can overflow.
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# A keyword whose value has the wrong type is dropped, so that nothing later has to doubt it.
_PLAIN: dict[str, type] = {
    **dict.fromkeys(("format", "description", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("readOnly", "writeOnly", "uniqueItems"), bool),
    **dict.fromkeys(("const", "default", "example"), object),
    **dict.fromkeys(("enum", "examples"), list),
}


class SchemaReader:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._read: dict[int, tuple[Any, Schema]] = {}  # Holding the node keeps its id from being reused.

    def read(self, node: Any, base: str) -> Schema:
        try:
            return self._schema(node, base)
        except (SpecError, RecursionError):
            self._read.clear()  # It holds half-read schemas.
            raise

    def _schema(self, node: Any, base: str, name: str = "") -> Schema:
        if node is False:
            return {"not": {}}
        if not isinstance(node, dict):
            return {}
        if id(node) in self._read:
            return self._read[id(node)][1]
        if isinstance(node.get("$ref"), str):
            target, target_base = self._documents.follow(node, base)
            referred = self._schema(target, target_base, re.split("[/#]", node["$ref"])[-1])
            siblings = self._schema({k: v for k, v in node.items() if k != "$ref"}, base)
            if _is_nullable(node):
                return {**siblings, "anyOf": [referred, {"type": ["null"]}]}
            return {**siblings, "allOf": [referred]} if siblings.keys() - {"description"} else referred
        schema: Schema = {NAME: name} if name else {}
        self._read[id(node)] = node, schema
        schema.update({k: node[k] for k, kind in _PLAIN.items() if k in node and isinstance(node[k], kind)})
        _read_constraints(node, schema)
        if isinstance(node.get("xml"), dict):
            schema["xml"] = _read_xml(node["xml"])
        for key in ("properties", "patternProperties"):
            if isinstance(node.get(key), dict):
                usable = [n for n in node[key] if key == "properties" or _compiles(n)]
                schema[key] = {n: self._schema(node[key][n], base) for n in usable}
        for key in ("items", "not", "additionalProperties"):
            if isinstance(node.get(key), dict):
                schema[key] = self._schema(node[key], base)
        if node.get("additionalProperties") is False:
            schema["additionalProperties"] = False
        for key in ("allOf", "anyOf", "oneOf", "prefixItems"):
            if isinstance(node.get(key), list) and node[key]:
                schema[key] = [self._schema(part, base) for part in node[key]]
        if _is_nullable(node):
            _allow_null(schema)
        return schema


def _is_nullable(node: dict[str, Any]) -> bool:
    return node.get("nullable") is True or node.get("x-nullable") is True


def _allow_null(schema: Schema) -> None:
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema:
            schema[key] = [*schema[key], null]
    if combined := {key: schema.pop(key) for key in ("allOf", "anyOf", "oneOf") if key in schema}:
        schema["anyOf"] = [combined, {"type": ["null"]}]


def _compiles(pattern: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            return isinstance(pattern, str) and bool(re.compile(pattern))
        except (re.error, OverflowError):
            return False


def is_true(value: Any) -> bool:
    """Generators of descriptions often put quotes around booleans and numbers."""
    return value is True or value in ("true", "True")


def _number(value: Any) -> int | float | None:
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return _number(kind(value))
    return value if type(value) in (int, float) and abs(value) < _LARGEST_BOUND else None


def _read_xml(node: dict[str, Any]) -> dict[str, Any]:
    xml = {key: node[key] for key in ("name", "namespace", "prefix") if isinstance(node.get(key), str)}
    kind = node.get("nodeType")  # OpenAPI 3.2 has this in place of the flags.
    return xml | {
        "attribute": is_true(node.get("attribute")) or kind == "attribute",
        "wrapped": is_true(node.get("wrapped")) or kind == "element",
        "text": is_true(node.get("x-text")) or kind in ("text", "cdata"),
    }


def _read_constraints(node: dict[str, Any], schema: Schema) -> None:
    declared = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if types := [kind for kind in declared if kind in _TYPES]:
        schema["type"] = types
    if "file" in declared:
        schema["format"] = "binary"
    for key in _BOUNDS:
        if (number := _number(node.get(key))) is not None:
            schema[key] = number
    for key in _COUNTS:
        if (number := _number(node.get(key))) is not None and number >= 0:
            schema[key] = int(number)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if is_true(node.get(flag)) and bound in schema:
            schema[flag] = schema.pop(bound)
    if schema.get("multipleOf", 1) < 1 / _LARGEST_BOUND:
        del schema["multipleOf"]
    if schema.get("enum") == []:
        del schema["enum"]
    if _compiles(node.get("pattern")):
        schema["pattern"] = node["pattern"]
    if isinstance(node.get("required"), list):
        schema["required"] = [name for name in node["required"] if isinstance(name, str)]


def flatten(schema: Schema, variant: int = 0, depth: int = 0) -> Schema:
    """One plain schema to generate from: all of `allOf`, and alternative `variant` of `oneOf` or `anyOf`."""
    parts = list(schema.get("allOf", ()))
    for key in ("oneOf", "anyOf"):
        if options := [option for option in schema.get(key, ()) if option.get("type") != ["null"]]:
            parts.append(options[variant % len(options)])
    if not parts or depth > 6:
        return schema
    merged: Schema = {}
    own = {key: value for key, value in schema.items() if key not in ("allOf", "oneOf", "anyOf")}
    for part in (*(flatten(part, variant, depth + 1) for part in parts), own):
        properties = {**merged.get("properties", {}), **part.get("properties", {})}
        required = [*merged.get("required", ()), *part.get("required", ())]
        merged.update(part)
        merged.update({key: v for key, v in (("properties", properties), ("required", required)) if v})
    return merged


def type_of(schema: Schema) -> str:
    """The type to generate for a flat schema, which need not declare one."""
    for kind in schema.get("type", ()):
        if kind != "null":
            return str(kind)
    if schema.keys() & {"properties", "additionalProperties", "required"}:
        return "object"
    return "array" if schema.keys() & {"items", "prefixItems"} else "string"


def is_file(schema: Schema) -> bool:
    return schema.get("format") == "binary" or "contentMediaType" in schema


def outline(schema: Schema, depth: int = 3) -> Any:
    """A short form without cycles, to show to a model."""
    schema = flatten(schema)
    if type_of(schema) == "object" and depth and schema.get("properties"):
        return {
            name + ("*" if name in schema.get("required", ()) else ""): outline(child, depth - 1)
            for name, child in schema["properties"].items()
            if not child.get("readOnly")
        }
    if type_of(schema) == "array" and depth:
        return [outline(schema.get("items", {}), depth - 1)]
    facts = [
        f"{key}={schema[key]}" for key in ("format", "enum", "pattern", "example", *_BOUNDS) if key in schema
    ]
    # What a flag does is in its name; the text of a string or number often holds its rules.
    about = "" if type_of(schema) == "boolean" else " ".join(schema.get("description", "").split())[:100]
    return " ".join([type_of(schema), *facts]) + (f": {about}" if about else "")
