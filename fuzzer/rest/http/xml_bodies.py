"""A value as an XML document, shaped by the `xml` objects of its schema."""

import re
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from fuzzer.rest.spec import trees
from fuzzer.rest.spec.schemas import NAME, Schema, flatten, type_of

_NIL = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}


def as_xml(value: Any, schema: Schema) -> str:
    schema = _fitting(schema, value)
    is_example = type_of(schema) != "string" or "xml" not in schema
    if isinstance(value, str) and value.lstrip().startswith("<") and is_example:
        return value  # Examples of XML bodies are written as text.
    # A document has one root, so an array is wrapped even if the schema does not say so.
    items = schema.get("items", {})
    own = flatten(items)
    if NAME in own and "name" not in own.get("xml", {}):  # With no property to name them, their schema does.
        schema = {**schema, "items": {**items, "xml": {**own.get("xml", {}), "name": own[NAME]}}}
    return '<?xml version="1.0" encoding="UTF-8"?>' + _element(schema.get(NAME) or "root", value, schema)


def _fitting(schema: Schema, value: Any) -> Schema:
    """Flat, with the alternative of a oneOf that knows the most of the value's fields."""
    fields = value.keys() if isinstance(value, dict) else set()
    count = max(1, *(len(schema.get(key, ())) for key in ("oneOf", "anyOf")))
    options = (flatten(schema, variant) for variant in range(count))
    return max(options, key=lambda option: len(fields & option.get("properties", {}).keys()))


def _name(default: str, xml: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """A node's name with its prefix, and the attribute that declares its namespace."""
    name = xml.get("name") or re.sub(r"[^\w.:-]|^(?![^\W\d])", "_", default)
    prefix = xml.get("prefix")
    declaration = {f"xmlns:{prefix}" if prefix else "xmlns": xml["namespace"]} if "namespace" in xml else {}
    return f"{prefix}:{name}" if prefix else name, declaration


def _nodes(name: str, value: Any, schema: Schema) -> str:
    """One element, or one for each item of an array that is not wrapped."""
    schema = _fitting(schema, value)
    if isinstance(value, list) and not schema.get("xml", {}).get("wrapped"):
        return "".join(_nodes(name, item, schema.get("items", {})) for item in value)
    return _element(name, value, schema)


def _element(default_name: str, value: Any, schema: Schema) -> str:
    xml = schema.get("xml", {})
    name, attributes = _name(default_name, xml)
    content = ""
    if value is None:
        attributes |= _NIL
    elif isinstance(value, list):
        content = "".join(_nodes(xml.get("name", default_name), v, schema.get("items", {})) for v in value)
    elif isinstance(value, dict):
        for key, item in value.items():
            child = schema.get("properties", {}).get(key) or schema.get("additionalProperties") or {}
            child_xml = flatten(child).get("xml", {})
            if child_xml.get("attribute"):
                attribute, declaration = _name(key, child_xml)
                declaration.pop("xmlns", None)  # It would move the element, and not the attribute.
                attributes |= {} if item is None else {**declaration, attribute: trees.as_text(item)}
            else:
                content += _text(item) if child_xml.get("text") else _nodes(key, item, child)
    else:
        content = _text(value)
    written = "".join(f" {key}={quoteattr(text)}" for key, text in attributes.items())
    return f"<{name}{written}>{content}</{name}>"


def _text(value: Any) -> str:
    return escape(trees.as_text(value), {"\r": "&#13;"})  # A parser would turn a bare one into \n.
