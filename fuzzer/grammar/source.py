"""Reading the files that users write, and naming places in them."""

import codecs
import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError


@dataclass(frozen=True)
class Place:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self}: {cause}")


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its mark, with any line endings."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise Place(path, data.count(b"\n", 0, error.start) + 1).error(
            "not UTF-8; save it as UTF-8"
        ) from None
    if "\0" in text:
        raise Place(path, text.count("\n", 0, text.index("\0")) + 1).error("a zero byte; save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text)


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f" (did you mean {near[0]}?)" if near else ""
