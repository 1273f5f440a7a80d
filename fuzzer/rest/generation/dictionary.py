"""Values to try: the built-in awkward ones, and the user's own from --dictionaries-dir."""

from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.rest.spec import names, trees

# None of these harms a server that interprets it: they show a flaw and do no more.
AWKWARD: dict[str, dict[str, Any]] = {
    "string": {
        "empty": "",
        "blank": " ",
        "NUL": "a\0b",
        "line break": "a\r\nb",
        "long": "A" * 5000,
        "non-ASCII": "\u00e9\u0130\u202e\U0001f600",
        "lone surrogate": "a\ud800",
        "quotes": "a'\"`\\",
        "format": "%s%n%zz{0}${x}{{",
        "pattern": "*[(?",
        "markup": "<a b='&#0;]]>",
        "slashes": "a/b//",
        "dots": "..",
        "dash": "-",
        "digit": "0",
        "negative": "-1",
        "unknown name": "no-such-thing",
        "impossible date": "0000-13-32T25:61:61Z",
        "last date": "9999-12-31T23:59:59-23:59",
        "broken URL": "http://[",
    },
    "integer": {
        "zero": 0,
        "one": 1,
        "negative": -1,
        "unknown number": 987654,
        "2^31": 2**31,
        "largest": 2**63 - 1,
        "smallest": -(2**63),
        "2^64": 2**64,
    },
    "number": {"zero": 0, "negative": -1.5, "huge": 1e308, "tiny": 5e-324},
    "boolean": {},
    "array": {"empty": [], "null item": [None], "nested": [[[]]], "many": [1] * 300},
    "object": {"empty": {}, "null field": {"a": None}, "empty key": {"": {"": []}}, "odd key": {"\0.$": 1}},
}
OTHER_TYPES: dict[str, Any] = {
    "null": None,
    "string": "text",
    "integer": 7,
    "number": 0.5,
    "boolean": True,
    "array": ["a", 1],
    "object": {"a": 1},
}


class Dictionary:
    """NAME.txt (a value a line) or NAME.json (a list). NAME is a field's name, a format or a type."""

    def __init__(self, folder: Path | None = None) -> None:
        self._entries: dict[tuple[str, ...], list[Any]] = {}
        if folder is None:
            return
        if not folder.is_dir():
            raise UsageError(f"--dictionaries-dir {folder}: no such folder")
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in (".txt", ".json") and not path.name.startswith("."):
                self._entries.setdefault(names.words(path.stem), []).extend(_read(path))
        if not any(self._entries.values()):
            raise UsageError(f"{folder}: no values; add NAME.txt with one a line, or NAME.json with a list")

    def values(self, *labels: str) -> list[Any]:
        return [value for label in labels if label for value in self._entries.get(names.words(label), ())]


def _read(path: Path) -> list[Any]:
    text = read_text(path)
    if path.suffix.lower() == ".txt":
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        return [line.strip() for line in lines if line.strip()]
    values = trees.parse_json(text)
    if not isinstance(values, list):
        raise UsageError(f'{path}: not a JSON list; write it as ["one", "two"]')
    return values
