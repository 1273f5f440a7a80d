"""Making up plain values that a schema allows and a server is likely to accept."""

import base64
import math
import random
import re
from typing import Any

from rstr.xeger import Xeger

from fuzzer.rest.generation.dictionary import Dictionary
from fuzzer.rest.http.steps import unique_name
from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.schemas import Schema, flatten, type_of

# A server may call these, so the hosts are reserved names and documentation addresses.
_BY_FORMAT = {
    "email": "{}@example.com",
    "uri": "https://{}.invalid/a",
    "url": "https://{}.invalid/a",
    "website": "https://{}.invalid/",
    "hostname": "{}.invalid",
    "uuid": "00000000-0000-4000-8000-{}",
    "uuid4": "00000000-0000-4000-8000-{}",
    "password": "Aa1!{}",
    "date-time": "2031-02-03T04:05:06Z",
    "date": "2031-02-03",
    "time": "04:05:06Z",
    "duration": "PT1H",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "color": "#336699",
    "phone": "+12025550100",
}
_LONGEST = 100_000


def suggestions(schema: Schema) -> list[Any]:
    """Values that the description itself offers: examples, the default, and words that it quotes."""
    found = [*schema.get("examples", ()), *(schema[key] for key in ("example", "default") if key in schema)]
    if type_of(schema) == "string" and "enum" not in schema:
        found += re.findall(r"""(?<!\w)["'`]([\w./:+-]{1,30})["'`]""", schema.get("description", ""))
    return [value for value in found if value is not None]


def coerce(value: Any, schema: Schema) -> Any:
    """A dictionary's text or another reply's id, as the type that `schema` wants if it can be."""
    if type_of(schema) == "string":
        return str(value) if type(value) is int and "type" in schema else value
    parsed = trees.parse_json(value) if isinstance(value, str) else value
    return value if parsed is trees.MISSING else parsed


class Scalars:
    def __init__(self, rng: random.Random, dictionary: Dictionary) -> None:
        self._rng = rng
        self._dictionary = dictionary
        self._patterns = Xeger(rng)

    def make(self, name: str, schema: Schema) -> Any:
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return self._rng.choice(schema["enum"])
        kind = type_of(schema)
        if kind == "boolean":
            return self._rng.random() < 0.5
        if kind in ("integer", "number"):
            return _within(self._rng.choice((1, 1, 1, 2, 10, 0)), schema)
        return self._string(name, schema)

    def made_up_id(self, name: str, schema: Schema, guess: bool) -> Any:
        """A path value. With `guess` it may be one that exists already, such as 1 or an example."""
        offered = [*suggestions(schema), *self._dictionary.values(name)]
        if guess and offered and self._rng.random() < 0.6:
            return coerce(self._rng.choice(offered), schema)
        if type_of(schema) in ("integer", "number") and "enum" not in schema:
            small = guess and self._rng.random() < 0.7
            return _within(
                self._rng.choice((1, 1, 2)) if small else self._rng.randrange(10**8, 10**9), schema
            )
        return self._whole(name, schema)

    def _whole(self, name: str, schema: Schema, depth: int = 0) -> Any:
        """As `make`, but also for the arrays and objects that a path may hold."""
        schema = flatten(schema)
        kind = "" if schema.keys() & {"enum", "const"} or depth > 2 else type_of(schema)
        if kind == "array":
            count = min(max(1, schema.get("minItems", 0)), 100)
            return [self._whole(name, schema.get("items", {}), depth + 1) for _ in range(count)]
        if kind == "object":
            fields = schema.get("properties") or {"key": schema.get("additionalProperties") or {}}
            return {key: self._whole(key, child, depth + 1) for key, child in fields.items()}
        return self.make(name, schema)

    def _string(self, name: str, schema: Schema) -> str:
        unique = unique_name(self._rng)
        hint = names.last_word(name)
        text = (_BY_FORMAT.get(schema.get("format", "")) or _BY_FORMAT.get(hint, "{}")).format(unique)
        about = f"{name} {schema.get('description', '')} {schema.get('contentEncoding', '')}".lower()
        if schema.get("format") == "byte" or "base64" in about:
            text = base64.b64encode(f"{unique}\n".encode()).decode()
        shortest, longest = min(schema.get("minLength", 0), _LONGEST), schema.get("maxLength", _LONGEST)
        text = text.ljust(shortest, "a")
        text = text[len(text) - max(0, longest) :] if len(text) > longest else text
        if "pattern" in schema and not re.search(schema["pattern"], text):
            for _ in range(20):
                try:
                    text = self._patterns.xeger(schema["pattern"])
                except (KeyError, ValueError, IndexError):  # A construct that rstr lacks.
                    break
                if shortest <= len(text) <= longest:
                    break
        return text


def _within(wanted: int, schema: Schema) -> int | float:
    """The allowed number nearest to `wanted`."""
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    nearest = min(max(wanted, low), high)
    multiples = nearest // step
    for value in (multiples * step, (multiples + 1) * step, (multiples - 1) * step):
        if low <= value <= high and value not in (
            schema.get("exclusiveMinimum"),
            schema.get("exclusiveMaximum"),
        ):
            return int(value) if value == int(value) else float(value)
    return float((low + high) / 2) if math.isfinite(low + high) else wanted
