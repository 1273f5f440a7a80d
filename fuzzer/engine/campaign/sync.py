"""Taking in what other fuzzers find: sibling instances in the output folder, and folders that -F names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fuzzer.corpus.files import queues_in
from fuzzer.engine.messages import Origin, SyncInput
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import input_number


class Peers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._taken: set[tuple[int, int, int]] = set()

    def _folders(self) -> Iterator[tuple[str, Path]]:
        for instance in () if self._settings.in_project else sorted(self._settings.out.iterdir()):
            if instance.name != self._settings.name and os.path.isdir(instance / "queue"):
                yield instance.name, instance / "queue"
        for folder in self._settings.foreign:
            with contextlib.suppress(OSError):
                yield from ((folder.resolve().name, queue) for queue in queues_in(folder) or [folder])

    def new_inputs(self) -> Iterator[SyncInput]:
        """A file that its writer had not finished is offered again once it has changed."""
        for name, folder in self._folders():
            with contextlib.suppress(OSError):
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    if offer := self._read(name, entry):
                        yield offer

    def _read(self, peer: str, entry: os.DirEntry[str]) -> SyncInput | None:
        try:
            if entry.name.startswith(".") or not entry.is_file():
                return None
            details = entry.stat()
            version = (details.st_ino, details.st_size, details.st_mtime_ns)
            if version in self._taken:
                return None
            self._taken.add(version)
            with open(entry, "rb") as file:
                data = file.read(self._settings.max_input)
        except OSError:
            return None
        source = "" if (number := input_number(entry.name)) is None else f",src:{number:06}"
        return SyncInput(data, Origin(label=f"sync:{peer}{source}"))
