"""A value as a document of some media type: JSON, XML, a form, multipart or text."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from fuzzer.rest.http import styles
from fuzzer.rest.http.xml_bodies import as_xml
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.encodings import Encoding
from fuzzer.rest.spec.operations import FORM, Body, is_json, is_xml
from fuzzer.rest.spec.schemas import NAME, Schema, flatten, is_file

_BOUNDARY = "frontier-fuzzer-boundary"


def document(value: Any, media_type: str, schema: Schema) -> str:
    if is_json(media_type):
        return json.dumps(value)
    return as_xml(value, schema) if is_xml(media_type) else trees.as_text(value)


def encode_body(body: Body, value: Any) -> tuple[str, bytes]:
    """The Content-Type and the content."""
    media_type = body.media_type
    if isinstance(value, dict) and media_type.lower().startswith(FORM):
        text = "&".join(f"{name}={item}" for name, item in _form_pairs(body, value))
    elif isinstance(value, dict) and media_type.lower().startswith("multipart/"):
        media_type = f"{media_type.partition(';')[0]}; boundary={_BOUNDARY}"
        text = (
            "".join(f"--{_BOUNDARY}\r\n{part}\r\n" for part in _parts(body, value)) + f"--{_BOUNDARY}--\r\n"
        )
    else:
        text = document(value, media_type, body.schema)
    return media_type, styles.to_bytes(text)


def _documents(body: Body, name: str, value: Any, encoding: Encoding) -> Iterator[tuple[Any, str, Schema]]:
    """A field that has no style, as (item, text, schema). An array repeats, unless it is one document."""
    schema = flatten(flatten(body.schema).get("properties", {}).get(name, {}))
    items = flatten(schema.get("items", {}))
    is_document = is_json(encoding.media_type) or is_xml(encoding.media_type)
    repeats = isinstance(value, list) and (is_file(items) or not is_document)
    for item, own in [(item, items) for item in value] if repeats else [(value, schema)]:
        yield item, document(item, encoding.media_type, {NAME: name, **own}), own


def _form_pairs(body: Body, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        encoding = body.encodings.get(name, Encoding())
        if encoding.style:
            yield from styles.pairs(name, value, encoding)
        else:
            for _, text, _ in _documents(body, name, value, encoding):
                yield styles.percent_encoded(name), styles.percent_encoded(text)


def _parts(body: Body, fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        encoding = body.encodings.get(name, Encoding())
        if encoding.style:
            for key, text in styles.pairs(name, value, encoding, escape=str):
                yield _part(key, text, "", False, encoding)
            continue
        for item, text, schema in _documents(body, name, value, encoding):
            usual = "application/json" if isinstance(item, dict | list) else ""
            usual = "application/octet-stream" if is_file(schema) else usual
            yield _part(name, text, encoding.media_type or usual, is_file(schema), encoding)


def _part(name: str, text: str, media_type: str, as_file: bool, encoding: Encoding) -> str:
    disposition = f'form-data; name="{quote(styles.to_bytes(name), safe="[] ")}"'
    headers = [("Content-Disposition", disposition + '; filename="upload.txt"' * as_file)]
    headers += [("Content-Type", media_type)] if media_type else []
    return "".join(f"{key}: {value}\r\n" for key, value in [*headers, *encoding.headers]) + f"\r\n{text}"
