"""Our stored JSON: objects with a `format` number, checked against a dataclass or a pydantic model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text, write_atomic

FORMAT = 1
T = TypeVar("T")


def check_record(stored: object, kind: type[T], name: object, remedy: str) -> T:
    """Validate parsed JSON as a `kind`. An error starts with `name`, and ends with `remedy` for damage."""
    import pydantic  # slow to import, and a campaign's workers read no records

    if isinstance(stored, dict) and (found := stored.get("format", FORMAT)) != FORMAT:
        raise UsageError(f"{name}: format {found!r:.20} is from a newer release; upgrade frontier-fuzzer")
    try:
        return pydantic.TypeAdapter(kind).validate_python(stored)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise UsageError(f"{name}: damaged ({cause}); {remedy}") from None


def parse_record(text: str, kind: type[T], name: object, remedy: str) -> T:
    try:
        # Not pydantic's parser, which refuses the lone surrogates that stand for odd bytes in a path.
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name}: damaged (not JSON: {error}); {remedy}") from None
    return check_record(stored, kind, name, remedy)


def read_record(path: Path, kind: type[T], remedy: str) -> T:
    return parse_record(read_text(path), kind, path, remedy)


def write_record(path: Path, fields: Mapping[str, object], indent: int | None = 2) -> None:
    write_atomic(path, json.dumps({"format": FORMAT, **fields}, indent=indent) + "\n")
