"""Verdicts remembered by target and input."""

import contextlib
import hashlib
import os
import shutil
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.findings.build import Build
from fuzzer.grammar.strategies.verdicts import Run, Runner, Status

# A failure may be the machine's doing, so it is always tried again.
_KEPT = (Status.ACCEPTED, Status.DIAGNOSED, Status.REJECTED)


def fingerprint(build: Build) -> str:
    """Of the command, the files that it names, its limits and its sanitizers' options."""
    target = build.target
    options = sorted((name, text) for name, text in os.environ.items() if name.endswith("SAN_OPTIONS"))
    total = hashlib.sha256(repr((target.argv[1:], target.limit_mb, target.extension, options)).encode())
    total.update(b"leaks" * build.leaks + b"harness" * build.harness)
    for word in (shutil.which(target.argv[0]) or target.argv[0], *target.argv[1:], target.preload or ""):
        if os.path.isfile(path := os.path.join(target.cwd, word)) and word != target.input_file:
            with open(path, "rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


class ResultCache:
    """A Runner that asks `runner` only about what it has not seen."""

    def __init__(self, folder: Path, runner: Runner) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._runner = folder / "results-1.sqlite", runner  # 1 is the format
        self.hits = 0

    def __call__(self, build: Build, inputs: Sequence[bytes]) -> list[Run]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as table, table:
                return self._answer(table, build, inputs)
        except sqlite3.Error as error:
            raise UsageError(f"{self._path}: {error}; delete it, or choose another --result-cache") from None

    def _answer(self, table: sqlite3.Connection, build: Build, inputs: Sequence[bytes]) -> list[Run]:
        table.execute("CREATE TABLE IF NOT EXISTS runs (key BLOB PRIMARY KEY, status TEXT, message TEXT)")
        target = fingerprint(build).encode()
        keys = {data: hashlib.sha256(target + data).digest() for data in inputs}
        known = {
            data: Run(Status(status), message)
            for data, key in keys.items()
            for status, message in table.execute("SELECT status, message FROM runs WHERE key = ?", (key,))
        }
        self.hits += len(known)
        missing = [data for data in keys if data not in known]
        fresh = dict(zip(missing, self._runner(build, missing), strict=True))
        rows = [
            (keys[data], run.status.value, run.message) for data, run in fresh.items() if run.status in _KEPT
        ]
        table.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", rows)
        return [known.get(data) or fresh[data] for data in inputs]
