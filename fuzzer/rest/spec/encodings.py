"""How a description says that a parameter, or one field of a form, is to be written."""

from dataclasses import dataclass
from typing import Any

from fuzzer.rest.spec.schemas import is_true

_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "header": ("simple",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "cookie": ("form",),
}
_DELIMITERS = {"ssv": " ", "tsv": "\t", "pipes": "|", "spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True)
class Encoding:
    style: str = ""  # OpenAPI's. With none, the value is written as a document of `media_type`.
    explode: bool = False
    delimiter: str = ","  # Between the items of a value that is not exploded.
    allow_reserved: bool = False
    media_type: str = ""  # With none, it follows from the value.
    headers: tuple[tuple[str, str], ...] = ()  # Of a multipart body's part.


def read_style(node: dict[str, Any], location: str) -> Encoding:
    """From OpenAPI 3's `style` and `explode`. A form's fields are written as in a query."""
    style = node["style"] if node.get("style") in _STYLES[location] else _DEFAULT_STYLES[location]
    explode = is_true(node.get("explode", style == "form"))
    allow_reserved = location == "query" and is_true(node.get("allowReserved"))
    return Encoding(style, explode, _DELIMITERS.get(style, ","), allow_reserved)


def read_collection_format(node: dict[str, Any], location: str) -> Encoding:
    """From Swagger 2's `collectionFormat`."""
    written = str(node.get("collectionFormat"))
    explode = written == "multi" and location == "query"
    return Encoding(_DEFAULT_STYLES[location], explode, _DELIMITERS.get(written, ","))
