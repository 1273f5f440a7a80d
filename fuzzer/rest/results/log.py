"""A campaign's JSONL log, and the summary that is counted from it."""

import collections
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.results.checks import Flaw
from fuzzer.rest.spec import trees

FORMAT = 1
LOG_NAME = "log.jsonl"
Record = dict[str, Any]


class Tally:
    """Counts records. A live campaign and a stored log, even one cut short, give the same summary."""

    def __init__(self) -> None:
        self.settings: Record = {}
        self.end: Record = {}
        self.findings: dict[int, Record] = {}
        self.statuses: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self.first_success_s: dict[str, float] = {}
        self._error_types: set[tuple[int, str]] = set()
        self._sequences: set[tuple[str, ...]] = set()
        self._depth = 0
        self._seconds = 0.0

    def add(self, record: Record) -> None:
        if record["type"] == "settings":
            self.settings = record
        elif record["type"] == "end":
            self.end = record
        elif record["type"] == "finding":
            self.findings[record["id"]] = record
        elif record["type"] == "request":
            status, self._seconds = record["status"], record["at_s"]
            self.statuses[record["operation"]][str(status or record["trouble"])] += 1
            if 200 <= status < 300:
                self.first_success_s.setdefault(record["operation"], self._seconds)
                self._sequences.add(tuple(record["sequence"]))
                self._depth = max(self._depth, len(record["sequence"]))
            elif status >= 400:
                self._error_types.add((status, record["error_type"]))

    def summary(self) -> Record:
        flaws = collections.Counter(finding["flaw"] for finding in self.findings.values())
        statuses = sum(self.statuses.values(), collections.Counter[str]())
        return {
            "format": FORMAT,
            "label": str(self.settings["label"]),
            "seed": self.settings.get("seed"),
            "stopped_by": self.end.get("stopped_by", "unknown: the log has no end"),
            "seconds": round(self.end.get("at_s", self._seconds), 1),
            "requests": statuses.total(),
            "operations": len(self.settings["operations"]),
            "operations_reached": len(self.statuses),
            "operations_2xx": len(self.first_success_s),
            "distinct_5xx": flaws[Flaw.SERVER_ERROR.value],
            "error_types": len(self._error_types),
            "schema_violations": flaws[Flaw.SCHEMA_VIOLATION.value],
            "use_after_delete": flaws[Flaw.USE_AFTER_DELETE.value],
            "no_reply": flaws[Flaw.NO_REPLY.value] + flaws[Flaw.SERVER_DOWN.value],
            "depth": self._depth,
            "sequences": len(self._sequences),
            "statuses": dict(sorted(statuses.items())),
            "model": self.end.get("model"),
            "skipped": self.settings.get("skipped", {}),
            "guarded": self.settings.get("guarded", []),
            "held_back": self.end.get("held_back", {}),
            "failure": self.end.get("failure"),
            "access_lost_after": self.end.get("access_lost_after"),
        }


class Log:
    def __init__(self, folder: Path, masker: Masker) -> None:
        self.tally = Tally()
        self.on_record: Callable[[Record], None] = lambda record: None
        self._masker = masker
        self._file = (folder / LOG_NAME).open("x", encoding="ascii", buffering=1)

    def write(self, kind: str, /, **fields: Any) -> None:
        record = {"type": kind, **self._masker.tree(fields)}
        self._file.write(json.dumps(record) + "\n")
        self.tally.add(record)
        self.on_record(record)

    def close(self) -> None:
        self._file.close()


def read_log(path: Path) -> Tally:
    tally = Tally()
    for number, record in _records(path):
        try:
            if number == 1 and (record["type"] != "settings" or record["format"] > FORMAT):
                raise UsageError(f"{path}: not a log that this version reads; upgrade, or move it away")
            tally.add(record)
        except (KeyError, TypeError):
            raise UsageError(
                f"{path}:{number}: not a record of `fuzzer rest run`; remove that line"
            ) from None
    if not tally.settings:
        raise UsageError(f"{path}: empty; move it away")
    return tally


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            record = trees.parse_json(line)
            # A kill can cut the last line short.
            if line.strip() and (record is not trees.MISSING or line.endswith(b"\n")):
                yield number, record
