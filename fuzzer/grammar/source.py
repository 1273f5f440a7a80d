"""Reading the files that users write, and naming places in them."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text


@dataclass(frozen=True)
class Place:
    """A line of a file, or a key of a dictionary that was passed as the argument `path`."""

    path: Path | str
    line: int | None = None
    key: object = None

    def __str__(self) -> str:
        if self.line is not None:
            return f"{self.path}:{self.line}"
        return str(self.path) if self.key is None else f"{self.path}[{self.key!r}]"

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self}: {cause}")


def read_source(path: Path) -> str:
    """The text of a grammar or its constraints, with plain line endings."""
    text = read_text(path)
    if "\0" in text:
        raise Place(path, text.count("\n", 0, text.index("\0")) + 1).error("a zero byte; save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text)


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f" (did you mean {near[0]}?)" if near else ""
