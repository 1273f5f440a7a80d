"""OpenAPI's `style` and `explode`: an array or object as text in a path, query, header, cookie or form."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from fuzzer.rest.spec import trees
from fuzzer.rest.spec.encodings import Encoding

Escape = Callable[[str], str]


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def percent_encoded(text: str) -> str:
    return quote(to_bytes(text), safe="")


def _with_reserved(text: str) -> str:
    """For `allowReserved`. What would end the value or the query is still escaped."""
    return re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(to_bytes(text), safe="%:/?@!$'()*,;="))


def _joined(value: Any, encoding: Encoding, escape: Escape) -> str:
    """A value that is not exploded. An object's keys and values alternate."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    # A comma stays bare, which tells it from one inside an item. No other delimiter may be bare in a URL.
    delimiter = "," if encoding.delimiter == "," else escape(encoding.delimiter)
    return delimiter.join(
        escape(trees.as_text(item)) for item in (value if isinstance(value, list) else [value])
    )


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`deepObject`. OpenAPI leaves nesting open; this is how Rails, PHP and Express read it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _bracketed(f"{name}[{index if isinstance(item, dict | list) else ''}]", item)
    else:
        yield name, value


def pairs(
    name: str, value: Any, encoding: Encoding, escape: Escape = percent_encoded
) -> list[tuple[str, str]]:
    """The escaped names and values, for the styles that have names."""
    escape_value = _with_reserved if encoding.allow_reserved and escape is percent_encoded else escape
    if encoding.style == "deepObject":
        found = list(_bracketed(name, value))
    elif encoding.explode and isinstance(value, dict):
        found = list(value.items())
    elif encoding.explode and isinstance(value, list):
        found = [(name, item) for item in value]
    else:
        return [(escape(name), _joined(value, encoding, escape_value))]
    return [(escape(key), escape_value(trees.as_text(item))) for key, item in found]


def text(name: str, value: Any, encoding: Encoding, escape: Escape = percent_encoded) -> str:
    """A value in a path or a header: the styles `simple`, `label` and `matrix`."""
    if encoding.style == "matrix":
        return "".join(f";{key}={item}" if item else f";{key}" for key, item in pairs(name, value, encoding))
    prefix = "." if encoding.style == "label" else ""
    if not encoding.explode:
        return prefix + _joined(value, encoding, escape)
    named = isinstance(value, dict)
    items = (f"{key}={item}" if named else item for key, item in pairs(name, value, encoding, escape))
    return prefix + (prefix or ",").join(items)
